#pragma once

#include <atomic>
#include <cstdint>

#include "core/time.hpp"

namespace treadle::runtime {

/// Runs for as long as at least one batch does. Safe from any thread, and takes no lock.
class BusyClock {
 public:
  void enter(Time now) noexcept {
    update([&](std::uint64_t old) { return old + 1 - (old % tick == 0 ? ticks(now) : 0); });
  }
  void leave(Time now) noexcept {
    update([&](std::uint64_t old) { return old - 1 + (old % tick == 1 ? ticks(now) : 0); });
  }
  [[nodiscard]] Duration total() const noexcept {
    const std::uint64_t state = state_.load();
    const auto sum = static_cast<std::int64_t>(state + (state % tick != 0 ? ticks(Clock::now()) : 0));
    return std::chrono::microseconds(sum < 0 ? 0 : sum / std::int64_t{tick});
  }

 private:
  static constexpr std::uint64_t tick = 1 << 14;

  static std::uint64_t ticks(Time time) noexcept {
    return tick * std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count();
  }
  template <class Change>
  void update(const Change& change) noexcept {
    std::uint64_t old = state_.load(std::memory_order_relaxed);
    while (!state_.compare_exchange_weak(old, change(old))) continue;
  }

  /// Below `tick`, the batches running. Above, microseconds: the sum of busy spells' ends, less that of their starts.
  std::atomic<std::uint64_t> state_{0};
};

}  // namespace treadle::runtime
