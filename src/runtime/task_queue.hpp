#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "core/time.hpp"

namespace treadle::runtime {

/// Runs tasks on up to a few threads, started as needed and asleep when idle. Safe from any thread; never destroyed.
class TaskQueue {
 public:
  TaskQueue(const char* name, int most_threads) : name_(name), most_threads_(most_threads) {}

  /// Makes sure of one thread, after which `post` cannot fail for want of any. Throws OutOfMemory.
  void start();
  /// `task` must not throw.
  void post(std::move_only_function<void()> task);
  /// Waits until no more than `most` tasks are queued; not on its own threads, or once stopped.
  void wait_for_room(std::size_t most);
  /// Starts no more tasks, and waits up to `patience` for those running on other threads.
  void stop(Duration patience);
  /// Whether this thread is one of its own.
  [[nodiscard]] bool is_served_here() const noexcept;

 private:
  void add_thread();
  void serve();

  const char* name_;
  int most_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable ended_;
  std::deque<std::move_only_function<void()>> tasks_;
  int threads_ = 0;
  int running_ = 0;
  bool stopped_ = false;
};

/// Users' callbacks, one at a time. No request depends on this thread, so a callback may wait for any.
[[nodiscard]] TaskQueue& callbacks();
/// Copies of large results and next steps of sequences. These never wait for a request.
[[nodiscard]] TaskQueue& helpers();
/// Closes and trials that a thread could not do itself. These may wait for requests.
[[nodiscard]] TaskQueue& chores();
/// Call before taking on work, as those who post to these two have nobody to tell of a failure. Throws OutOfMemory.
void start_helpers_and_chores();

}  // namespace treadle::runtime
