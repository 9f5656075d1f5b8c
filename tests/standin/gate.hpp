#pragma once

#include <condition_variable>
#include <mutex>

namespace treadle::standin {

/// Holds threads while it is shut, so that a test decides when work goes on. Open at first. Safe from any thread.
class Gate {
 public:
  void shut() { set(true); }
  void open() { set(false); }

  void pass() {
    std::unique_lock lock(mutex_);
    ++held_;
    opened_.wait(lock, [&] { return !shut_; });
    --held_;
  }

  /// How many threads are waiting at it.
  [[nodiscard]] int held() const {
    const std::scoped_lock lock(mutex_);
    return held_;
  }

 private:
  void set(bool shut) {
    const std::scoped_lock lock(mutex_);
    shut_ = shut;
    opened_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable opened_;
  bool shut_ = false;
  int held_ = 0;
};

}  // namespace treadle::standin
