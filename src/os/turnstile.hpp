#pragma once

#include <atomic>
#include <chrono>

#include "os/brief_mutex.hpp"
#include "os/flag.hpp"

namespace treadle::os {

/// Lines threads up for a lock whose own waiters sleep, so that each finds it free and it never stands idle for a wake.
/// The first few in line spin; the rest sleep, and are woken ahead of their turn. It excludes nobody: a turn that lasts
/// too long is ignored. Safe from any thread.
class Turnstile {
 public:
  /// Calls `lock` in this thread's turn.
  template <class Lock>
  void pass(const Lock& lock) {
    wait_for_turn();
    lock();
    begin_turn();
  }
  /// After letting the lock go. A thread may never call this, or call it without having passed.
  void leave() noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  struct Sleeper {
    Flag woken;
    Sleeper* next = nullptr;
  };

  void wait_for_turn() noexcept;
  void begin_turn() noexcept;
  [[nodiscard]] bool take_turn(Clock::time_point now) noexcept;
  void become_spinner() noexcept;
  /// Wakes the first sleeper, if there are fewer spinners than `wanted`.
  void wake_next(int wanted) noexcept;

  /// Those who are through, and do not have the lock yet. One that slept there would take it out of turn, and so send
  /// the next to sleep, and so on; therefore the line waits for them.
  std::atomic<int> at_lock_{0};
  std::atomic<bool> is_taken_{false};
  std::atomic<Clock::time_point> last_began_{Clock::time_point()};
  std::atomic<Clock::duration> usual_turn_{Clock::duration()};

  /// The rest are changed under this. While anyone sleeps there is a spinner, perhaps still waking.
  BriefMutex mutex_;
  std::atomic<int> spinners_{0};
  std::atomic<Sleeper*> first_{nullptr};
  Sleeper* last_ = nullptr;
};

}  // namespace treadle::os
