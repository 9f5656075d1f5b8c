#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "os/brief_mutex.hpp"

namespace treadle::worker {

/// Runs each suspect, a call that was waiting when a worker ended, with nothing beside it. If this worker ends too,
/// that call is to blame. Other work waits for the suspects, and starts in the order given. Safe from any thread.
class Quarantine {
 public:
  /// `start` must not throw, and must lead to one `leave`.
  template <class Start>
  void enter(bool is_suspect, Start start) {
    {
      const std::scoped_lock lock(mutex_);
      if (!is_suspect && !is_strict_) {
        ++running_;
      } else {
        (is_suspect ? suspects_ : others_).emplace_back(std::move(start));
        is_strict_ = true;
        return go_on_later();
      }
    }
    start();
  }

  void leave();

 private:
  void go_on_later();
  void go_on();

  os::BriefMutex mutex_;
  int running_ = 0;
  /// From the first suspect until all that waited has started.
  bool is_strict_ = false;
  bool suspect_is_running_ = false;
  bool is_starting_ = false;
  std::deque<std::function<void()>> suspects_;
  std::deque<std::function<void()>> others_;
};

}  // namespace treadle::worker
