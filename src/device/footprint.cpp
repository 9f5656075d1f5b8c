#include "device/footprint.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "treadle/errors.hpp"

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
  confirm_reading(budget, create);
  charged.reset();
  const auto both = std::make_shared<std::pair<Handle, Handle>>(budget.charge(bytes()), std::move(made));
  return {both, both->second.get()};
}

Handle Footprint::make_and_read(Budget& budget, const std::function<Handle()>& create) {
  const std::size_t held = budget.used();
  const std::size_t before = budget.device().memory().free;
  const auto counted = std::make_shared<std::pair<Handle, Handle>>(alive_, create());
  const std::size_t fall = before - std::min(before, budget.device().memory().free);

  const std::scoped_lock lock(mutex_);
  const bool is_in_new_memory = afterwards_ == Afterwards::freed || alive_.use_count() > most_alive_;
  most_alive_ = std::max(most_alive_, alive_.use_count());
  if (is_in_new_memory && budget.used() == held) record(fall < least_reading ? 0 : fall);
  return {counted, counted->second.get()};
}

void Footprint::record(std::size_t reading) {
  readings_.push_back(reading);
  if (readings_.size() > most_readings) readings_.pop_front();
  if (readings_.size() == 1) return;
  std::vector<std::size_t> sorted(readings_.begin(), readings_.end());
  std::ranges::sort(sorted);
  median_ = sorted[(sorted.size() - 1) / 2];
}

void Footprint::confirm_reading(Budget& budget, const std::function<Handle()>& create) {
  {
    const std::scoped_lock lock(mutex_);
    if (readings_.empty() || readings_.back() == 0 || bytes() > 0) return;
  }
  try {
    Handle second = make_and_read(budget, create);
    if (afterwards_ == Afterwards::recycled) return;
    const std::size_t before = budget.device().memory().free;
    second.reset();
    ceiling_ = std::max(before, budget.device().memory().free) - before;
  } catch (const Error&) {
    return;  // The card may have room for only one, until later.
  }
}

}  // namespace treadle::device
