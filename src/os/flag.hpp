#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace treadle::os {

/// A flag that threads sleep on. Setting it makes a system call only if someone sleeps.
/// Safe from any thread, except that only a sole waiter may `clear` it.
class Flag {
 public:
  void set() noexcept;
  void clear() noexcept { word_.exchange(unset); }
  [[nodiscard]] bool is_set() const noexcept { return word_.load(std::memory_order_acquire) == raised; }
  /// Whether it was set within `limit`.
  bool wait_for(std::chrono::nanoseconds limit) noexcept;
  void wait() noexcept {
    while (!wait_for(std::chrono::hours(1))) {
    }
  }

 private:
  static constexpr std::uint32_t unset = 0;
  static constexpr std::uint32_t awaited = 1;
  static constexpr std::uint32_t raised = 2;

  std::atomic<std::uint32_t> word_{unset};
};

}  // namespace treadle::os
