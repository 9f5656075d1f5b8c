#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>

#include "device/budget.hpp"

namespace treadle::device {

/// The card memory that one kind of a vendor's objects takes without saying so. It is read from the card's free memory
/// as each is made. Other work on the card spoils a reading, so their median counts, and never one alone.
/// Safe from any thread.
class Footprint {
 public:
  /// What the driver does with such an object's memory afterwards. One made in `recycled` memory seems to take none.
  enum class Afterwards { freed, recycled };

  explicit Footprint(Afterwards afterwards) : afterwards_(afterwards) {}

  /// Makes one, which is charged to `budget` until it goes. `create` may be called twice. Throws OutOfMemory.
  [[nodiscard]] Handle make(Budget& budget, const std::function<Handle()>& create);
  /// 0 while it is unknown.
  [[nodiscard]] std::size_t bytes() const;

 private:
  Handle make_and_read(Budget& budget, const std::function<Handle()>& create);
  [[nodiscard]] bool lacks_second_reading() const;

  Afterwards afterwards_;
  mutable std::mutex mutex_;
  std::deque<std::size_t> readings_;
};

}  // namespace treadle::device
