#pragma once

#include <mutex>

#include "os/process.hpp"

namespace treadle::os {

/// A mutex for sections far shorter than a sleep and a wake: it spins a little first. Safe from any thread.
class BriefMutex {
 public:
  void lock() {
    for (int attempt = 0; attempt < 200; ++attempt) {
      if (mutex_.try_lock()) return;
      relax();
    }
    mutex_.lock();
  }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace treadle::os
