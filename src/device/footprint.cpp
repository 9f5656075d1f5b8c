#include "device/footprint.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace treadle::device {
namespace {

// The driver takes memory in steps of 2 MiB, for anything at all.
constexpr std::size_t least_reading = std::size_t{8} << 20;
constexpr std::size_t most_readings = 31;

}  // namespace

Handle Footprint::make(Budget& budget, const std::function<Handle()>& create) {
  // Refused beforehand where possible, as the driver may keep what is made in vain.
  Handle charged = budget.charge(bytes());
  Handle made = make_and_read(budget, create);
  if (lacks_second_reading()) make_and_read(budget, create);
  charged.reset();
  const auto both = std::make_shared<std::pair<Handle, Handle>>(budget.charge(bytes()), std::move(made));
  return {both, both->second.get()};
}

std::size_t Footprint::bytes() const {
  const std::scoped_lock lock(mutex_);
  if (readings_.size() < 2) return 0;
  std::vector<std::size_t> sorted(readings_.begin(), readings_.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

Handle Footprint::make_and_read(Budget& budget, const std::function<Handle()>& create) {
  const std::size_t held = budget.used();
  const std::size_t before = budget.device().memory().free;
  Handle made = create();
  const std::size_t fall = before - std::min(before, budget.device().memory().free);
  const std::size_t reading = fall < least_reading ? 0 : fall;
  if (budget.used() != held || (reading == 0 && afterwards_ == Afterwards::recycled)) return made;
  const std::scoped_lock lock(mutex_);
  readings_.push_back(reading);
  if (readings_.size() > most_readings) readings_.pop_front();
  return made;
}

bool Footprint::lacks_second_reading() const {
  const std::scoped_lock lock(mutex_);
  return readings_.size() == 1 && readings_.front() != 0;
}

}  // namespace treadle::device
