#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>

#include "device/budget.hpp"

namespace treadle::device {

/// The card memory that one kind of a vendor's objects takes without saying so. It is read from the card's free memory
/// as each is made. Other work on the card spoils a reading, so their median counts, and never one alone. Another
/// program that is loading spoils them all, so there is a ceiling too. Safe from any thread.
class Footprint {
 public:
  /// What the driver does with such an object's memory afterwards. One made in `recycled` memory seems to take none.
  enum class Afterwards { freed, recycled };

  /// One that is `freed` needs no `ceiling`, and gets what the card regains when one goes.
  explicit Footprint(Afterwards afterwards, std::size_t ceiling = 0) : afterwards_(afterwards), ceiling_(ceiling) {}

  /// Makes one, which is charged to `budget` until it goes. `create` may be called twice. Throws OutOfMemory.
  [[nodiscard]] Handle make(Budget& budget, const std::function<Handle()>& create);
  /// 0 while it is unknown.
  [[nodiscard]] std::size_t bytes() const noexcept { return std::min<std::size_t>(median_, ceiling_); }

 private:
  Handle make_and_read(Budget& budget, const std::function<Handle()>& create);
  void record(std::size_t reading);
  /// Makes a second one, if the last seemed to take memory and none is charged yet.
  void confirm_reading(Budget& budget, const std::function<Handle()>& create);

  Afterwards afterwards_;
  std::atomic<std::size_t> ceiling_;
  std::atomic<std::size_t> median_{0};
  /// Each object holds a copy, and so they are counted.
  Handle alive_ = std::make_shared<char>();
  std::mutex mutex_;
  long most_alive_ = 0;
  std::deque<std::size_t> readings_;
};

}  // namespace treadle::device
