#include "os/turnstile.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "os/busy_core.hpp"

namespace treadle::os {
namespace {

using namespace std::chrono_literals;
using Duration = std::chrono::steady_clock::duration;
using Time = std::chrono::steady_clock::time_point;

// About what it takes to wake a thread on an idle core. Waiting here for a turn that is longer gains nothing.
constexpr Duration wake_time = 100us;
// Enough to hide the wakes. More of them slow the thread that has the lock.
constexpr int most_spinners = 3;
constexpr Duration shortest_wait = 25us;
// When no turn has begun for this long, the lock is with someone who never comes here.
constexpr Duration patience = 300us;

thread_local std::optional<Time> own_turn;

}  // namespace

void Turnstile::wait_for_turn() noexcept {
  const Time arrival = Clock::now();
  if (take_turn(arrival)) return;
  const auto turns_are_long = [&] { return usual_turn_.load(std::memory_order_relaxed) > wake_time; };
  if (turns_are_long()) {
    ++at_lock_;
    return;
  }
  become_spinner();
  const BusyCore busy;
  for (Time now = Clock::now(); !take_turn(now); now = Clock::now()) {
    // Newcomers pass the line once turns are long, and would keep it waiting for ever.
    if (turns_are_long() || now - std::max(arrival, last_began_.load()) > patience) {
      ++at_lock_;
      break;
    }
    wake_next(most_spinners);
    relax();
  }
  {
    const std::scoped_lock lock(mutex_);
    --spinners_;
  }
  wake_next(1);
}

void Turnstile::begin_turn() noexcept {
  last_began_ = own_turn.emplace(Clock::now());
  is_taken_ = true;
  --at_lock_;
}

void Turnstile::leave() noexcept {
  is_taken_ = false;
  if (const std::optional<Time> began = std::exchange(own_turn, std::nullopt)) {
    const Duration usual = usual_turn_.load(std::memory_order_relaxed);
    usual_turn_.store(usual + (std::min(Clock::now() - *began, 2 * wake_time) - usual) / 16, std::memory_order_relaxed);
  }
  wake_next(most_spinners);
}

bool Turnstile::take_turn(Time now) noexcept {
  if (at_lock_ > 0) return false;
  const Duration longest =
      std::clamp<Duration>(3 * usual_turn_.load(std::memory_order_relaxed), shortest_wait, wake_time);
  if (is_taken_ && now - last_began_.load() <= longest) return false;
  int nobody = 0;
  return at_lock_.compare_exchange_strong(nobody, 1);
}

void Turnstile::become_spinner() noexcept {
  Sleeper self;
  {
    const std::scoped_lock lock(mutex_);
    if (first_ == nullptr && spinners_ < most_spinners) {
      ++spinners_;
      return;
    }
    if (first_ == nullptr) {
      first_ = &self;
    } else {
      last_->next = &self;
    }
    last_ = &self;
  }
  self.woken.wait();
}

void Turnstile::wake_next(int wanted) noexcept {
  const auto is_due = [&] { return first_ != nullptr && spinners_ < wanted; };
  if (!is_due()) return;
  std::unique_lock lock(mutex_);
  if (!is_due()) return;
  Sleeper* const next = first_.exchange(first_.load()->next);
  ++spinners_;
  lock.unlock();
  next->woken.set();
}

}  // namespace treadle::os
