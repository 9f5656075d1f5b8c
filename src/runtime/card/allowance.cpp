#include "runtime/card/allowance.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "os/process.hpp"

namespace treadle::runtime {
namespace {

// The pool is an eighth of the card, and a model may have a third of what is left in it.
constexpr std::size_t pools_in_card = 8;
constexpr std::size_t shares_in_pool = 3;

struct Allowances {
  std::mutex mutex;
  std::vector<const Allowance*> all;
};

}  // namespace

Allowance::Allowance(const device::Budget& budget) : budget_(budget), weights_(budget.used()) {
  auto& allowances = os::per_process<Allowances>();
  const std::scoped_lock lock(allowances.mutex);
  allowances.all.push_back(this);
}

Allowance::~Allowance() {
  auto& allowances = os::per_process<Allowances>();
  const std::scoped_lock lock(allowances.mutex);
  std::erase(allowances.all, this);
}

bool Allowance::covers(std::size_t lane, std::size_t bytes) const {
  if (lane == 0 || bytes == 0) return true;
  if (bytes > budget_.left()) return false;
  const auto [free, total] = budget_.device().memory();
  // A second lane nearly doubles most models' rate.
  const bool is_card_roomy = free > total / 2 + bytes;
  if (lane == 1 && is_card_roomy) return true;
  const std::size_t share_of_pool = left_of(total / pools_in_card) / shares_in_pool;
  // Other processes' models draw on no pool of ours, so what they leave free counts too.
  const std::size_t share_of_free = (free + spent()) / pools_in_card;
  return spent() + bytes <= std::min(share_of_pool, share_of_free);
}

std::size_t Allowance::for_graphs() const noexcept {
  return budget_.limit() == 0 ? SIZE_MAX : (budget_.limit() - weights_) / 2;
}

std::size_t Allowance::spent() const noexcept {
  const std::size_t used = budget_.used();
  return used - std::min(used, weights_);
}

std::size_t Allowance::left_of(std::size_t pool) const {
  auto& allowances = os::per_process<Allowances>();
  const std::scoped_lock lock(allowances.mutex);
  std::size_t left = pool;
  for (const Allowance* other : allowances.all) {
    // What a model has beyond a full share is for lanes that it cannot do without.
    if (other != this && &other->budget_.device() == &budget_.device())
      left -= std::min({left, other->spent(), pool / shares_in_pool});
  }
  return left;
}

}  // namespace treadle::runtime
