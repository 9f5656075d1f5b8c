#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "device/device.hpp"

namespace treadle::device {

/// One model's account of card memory. Safe from any thread; must outlive what it hands out.
class Budget {
 public:
  /// A `limit` of 0 is none.
  Budget(Device& device, std::size_t limit) : device_(device), limit_(limit) {}

  /// Counts memory that a back end takes for itself, until the handle goes. Throws OutOfMemory past the limit.
  [[nodiscard]] Handle charge(std::size_t bytes);
  [[nodiscard]] Handle allocate(std::size_t bytes);
  /// Until the handle goes, this thread's charges are also earmarked, and all such may reach `most`. One at a time.
  [[nodiscard]] Handle earmark(std::size_t most);

  [[nodiscard]] std::size_t used() const noexcept { return used_; }
  [[nodiscard]] std::size_t earmarked() const noexcept { return earmarked_; }
  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  [[nodiscard]] std::size_t left() const noexcept { return limit_ == 0 ? SIZE_MAX : limit_ - used_; }
  [[nodiscard]] Device& device() const noexcept { return device_; }

 private:
  Device& device_;
  std::size_t limit_;
  std::atomic<std::size_t> used_{0};
  /// Part of `used_`.
  std::atomic<std::size_t> earmarked_{0};
  std::atomic<std::thread::id> earmarking_thread_{std::thread::id()};
  /// That thread's alone.
  std::size_t most_earmarked_ = 0;
};

/// Card memory that grows to the most asked of it. A graph keeps the handle that it was captured with, so growing
/// never pulls memory from under one. One thread at a time, with nothing in flight that does not hold the handle.
class GrowingBuffer {
 public:
  explicit GrowingBuffer(Budget& budget) : budget_(budget) {}

  [[nodiscard]] const Handle& at_least(std::size_t bytes);

 private:
  Budget& budget_;
  Handle memory_;
  std::size_t bytes_ = 0;
};

}  // namespace treadle::device
