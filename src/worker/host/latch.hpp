#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "os/brief_mutex.hpp"

namespace treadle::worker {

/// Holds tasks back until it is opened, and never lets a later one overtake them, as a sequence's steps must stay in
/// order. Tasks must not throw. Safe from any thread.
class Latch {
 public:
  template <class Task>
  void run(Task task) {
    if (!is_open_) {
      const std::scoped_lock lock(mutex_);
      if (!is_open_) {
        held_.emplace_back(std::move(task));
        return;
      }
    }
    task();
  }

  /// Once.
  void open() {
    for (std::unique_lock lock(mutex_); !(is_open_ = held_.empty()); lock.lock()) {
      const auto tasks = std::exchange(held_, {});
      lock.unlock();
      for (const auto& task : tasks) task();
    }
  }

 private:
  std::atomic<bool> is_open_{false};
  os::BriefMutex mutex_;
  std::deque<std::function<void()>> held_;
};

}  // namespace treadle::worker
