#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "core/time.hpp"
#include "os/brief_mutex.hpp"

namespace treadle::worker {

/// Runs each suspect, a call that had started when a worker ended, with nothing beside it. If this worker ends too,
/// that call is to blame. Safe from any thread.
class Quarantine {
 public:
  enum class Role {
    suspect,
    /// It never overtakes a suspect, or another such call.
    ordered,
    /// It goes ahead while the suspects are waiting for loads.
    free
  };

  /// `start` must not throw, and must lead to one `leave`.
  template <class Start>
  void enter(Role role, Start start) {
    {
      const std::scoped_lock lock(mutex_);
      if (role == Role::suspect || is_strict_) return hold(role, std::move(start));
      ++running_;
    }
    start();
  }
  void leave();

  /// A load could be blamed on a suspect too, so suspects wait for those under way; but not for ever.
  void count_load(int change);
  /// Called now and then, so that such a wait ends.
  void look_again();

 private:
  using Waiting = std::deque<std::function<void()>>;

  void hold(Role role, std::function<void()> start);
  [[nodiscard]] Waiting* next_to_start();
  void go_on_later();
  void go_on();

  os::BriefMutex mutex_;
  int running_ = 0;
  int loads_ = 0;
  Time first_suspected_;
  /// From the first suspect until all that waited has started.
  bool is_strict_ = false;
  bool suspect_is_running_ = false;
  bool is_starting_ = false;
  Waiting suspects_;
  Waiting ordered_;
  Waiting free_;
};

}  // namespace treadle::worker
