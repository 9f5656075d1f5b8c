#include "device/pool.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {
namespace {

constexpr std::size_t smallest_slab = std::size_t{4} << 20;
constexpr std::size_t largest_shared_slab = std::size_t{64} << 20;

}  // namespace

Handle Pool::allocate(std::size_t bytes) {
  bytes = aligned(bytes);
  std::byte* start = cut(bytes);
  if (start == nullptr) {
    const std::scoped_lock growing(growth_mutex_);
    while ((start = cut(bytes)) == nullptr) grow(bytes);
  }
  return {start, [this, bytes](std::byte* block) { give_back(block, bytes); }};
}

void Pool::trim_if_oversized() {
  const std::size_t size = reserved();
  std::unique_lock lock(mutex_);
  const bool oversized = std::exchange(most_in_use_, in_use_) < size / 2;
  lock.unlock();
  if (oversized) trim();
}

void Pool::grow(std::size_t bytes) {
  std::size_t slab_bytes = std::max(bytes, std::clamp(reserved(), smallest_slab, largest_shared_slab));
  std::vector<Handle> unused = take_unused();
  Handle memory;
  try {
    memory = make_slab_(slab_bytes);
  } catch (const OutOfMemory&) {
    // A nearly full card may still have room for this block alone.
    unused.clear();
    memory = make_slab_(slab_bytes = bytes);
  }
  {
    auto* slab = static_cast<std::byte*>(memory.get());
    const std::scoped_lock lock(mutex_);
    slabs_.emplace(slab, Slab{std::move(memory), slab_bytes});
    add_gap(slab, slab_bytes);
  }
  grown_(std::move(unused));
}

std::vector<Handle> Pool::take_unused() {
  std::vector<Handle> unused;
  const std::scoped_lock lock(mutex_);
  clear_shelves();
  for (auto slab = slabs_.begin(); slab != slabs_.end();) {
    if (gaps_by_size_.contains({slab->second.bytes, slab->first})) {
      remove_gap(slab->first, slab->second.bytes);
      unused.push_back(std::move(slab->second.memory));
      slab = slabs_.erase(slab);
    } else {
      ++slab;
    }
  }
  return unused;
}

std::size_t Pool::reserved() const {
  const std::scoped_lock lock(mutex_);
  std::size_t total = 0;
  for (const auto& [start, slab] : slabs_) total += slab.bytes;
  return total;
}

std::byte* Pool::cut(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::byte* start = nullptr;
  if (std::vector<std::byte*>* shelf = shelf_for(bytes); shelf != nullptr && !shelf->empty()) {
    start = shelf->back();
    shelf->pop_back();
  } else {
    if (gaps_by_size_.empty() || gaps_by_size_.rbegin()->first < bytes) clear_shelves();
    const auto gap = gaps_by_size_.lower_bound({bytes, nullptr});
    if (gap == gaps_by_size_.end()) return nullptr;
    const std::size_t size = gap->first;
    start = gap->second;
    remove_gap(start, size);
    if (size > bytes) add_gap(start + bytes, size - bytes);
  }
  in_use_ += bytes;
  most_in_use_ = std::max(most_in_use_, in_use_);
  return start;
}

void Pool::give_back(std::byte* start, std::size_t bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  in_use_ -= bytes;
  std::vector<std::byte*>* shelf = shelf_for(bytes);
  shelf != nullptr ? shelf->push_back(start) : merge(start, bytes);
}

std::vector<std::byte*>* Pool::shelf_for(std::size_t bytes) noexcept {
  const std::size_t units = bytes / aligned(1);
  return units < shelves_.size() ? &shelves_[units] : nullptr;
}

void Pool::clear_shelves() noexcept {
  for (std::size_t units = 0; units < shelves_.size(); ++units) {
    for (std::byte* start : shelves_[units]) merge(start, units * aligned(1));
    shelves_[units].clear();
  }
}

void Pool::merge(std::byte* start, std::size_t bytes) noexcept {
  // Slabs may lie side by side, and a gap never spans two.
  const auto after = gaps_by_start_.find(start + bytes);
  if (after != gaps_by_start_.end() && !slabs_.contains(after->first)) {
    bytes += after->second;
    remove_gap(after->first, after->second);
  }
  const auto next = gaps_by_start_.lower_bound(start);
  if (next != gaps_by_start_.begin() && !slabs_.contains(start)) {
    const auto [before, size] = *std::prev(next);
    if (before + size == start) {
      remove_gap(before, size);
      start = before;
      bytes += size;
    }
  }
  add_gap(start, bytes);
}

void Pool::add_gap(std::byte* start, std::size_t bytes) {
  gaps_by_start_.emplace(start, bytes);
  gaps_by_size_.emplace(bytes, start);
}

void Pool::remove_gap(std::byte* start, std::size_t bytes) {
  gaps_by_start_.erase(start);
  gaps_by_size_.erase({bytes, start});
}

}  // namespace treadle::device
