#pragma once

#include <ev.h>

#include <atomic>
#include <chrono>
#include <forward_list>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace treadle::server {

class Connection;

/// One thread's events, and the connections that it serves. It lives as long as the process.
/// Only `post` and `load` are for other threads, once it runs.
class Loop {
 public:
  using Task = std::function<void()>;

  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  [[noreturn]] void run();
  /// Runs on a new thread of that name.
  void start(const char* name);

  /// Quick, and never blocks.
  void post(Task task);
  void every(double seconds, Task task);
  void on_signal(int number, Task task);
  /// Polls rather than sleeps for this long from now, as waking a thread takes tens of microseconds.
  void stay_awake(std::chrono::microseconds span) { awake_until_ = std::chrono::steady_clock::now() + span; }

  void adopt(std::unique_ptr<Connection> connection);
  void drop(Connection& connection);
  /// The connections that it has or is about to be given.
  std::atomic<std::size_t> load{0};

  /// In seconds, as of the event being handled.
  [[nodiscard]] double now() const noexcept { return now_; }
  [[nodiscard]] struct ev_loop* events() const noexcept { return events_; }

 private:
  template <class Watcher>
  struct Watch {
    Watcher watcher;
    Task task;
  };

  void run_posted();

  struct ev_loop* events_;
  ev_async wake_{};
  ev_check clock_{};
  ev_timer sweep_{};
  std::forward_list<Watch<ev_timer>> timers_;
  std::forward_list<Watch<ev_signal>> signals_;
  std::unordered_map<Connection*, std::unique_ptr<Connection>> connections_;
  std::chrono::steady_clock::time_point awake_until_;
  double now_ = 0;

  std::mutex mutex_;
  std::vector<Task> posted_;
  std::vector<Task> running_;
};

/// On a clock that never steps.
[[nodiscard]] inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace treadle::server
