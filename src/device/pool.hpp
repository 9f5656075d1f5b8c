#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "device/device.hpp"
#include "os/brief_mutex.hpp"

namespace treadle::device {

/// Short-lived blocks cut from a few slabs, best fit, so that its size follows the most ever in use at once and not
/// the variety of sizes. Giving a block back never calls the driver. Safe from any thread; must outlive its blocks.
class Pool {
 public:
  using Grown = std::function<void(std::vector<Handle>)>;

  /// Each time the pool grows, `grown` gets the slabs that proved too small, to free where waiting does no harm.
  explicit Pool(
      std::function<Handle(std::size_t bytes)> make_slab, Grown grown = [](const auto&) {})
      : make_slab_(std::move(make_slab)), grown_(std::move(grown)) {}
  Pool(
      Device& device, Memory memory, Grown grown = [](const auto&) {})
      : Pool([&device, memory](std::size_t bytes) { return device.allocate(memory, bytes); }, std::move(grown)) {}

  [[nodiscard]] Handle allocate(std::size_t bytes);
  /// Frees the slabs that hold no block.
  void trim() { std::ignore = take_unused(); }
  /// Trims if less than half the pool has been in use at any time since the last call.
  void trim_if_oversized();
  [[nodiscard]] std::size_t reserved() const;

 private:
  struct Slab {
    Handle memory;
    std::size_t bytes;
  };

  void grow(std::size_t bytes);
  [[nodiscard]] std::vector<Handle> take_unused();
  std::byte* cut(std::size_t bytes);
  void give_back(std::byte* start, std::size_t bytes) noexcept;
  /// These need the mutex. `shelf_for` is null for a block too large to shelve.
  [[nodiscard]] std::vector<std::byte*>* shelf_for(std::size_t bytes) noexcept;
  void clear_shelves() noexcept;
  void merge(std::byte* start, std::size_t bytes) noexcept;
  void add_gap(std::byte* start, std::size_t bytes);
  void remove_gap(std::byte* start, std::size_t bytes);

  std::function<Handle(std::size_t)> make_slab_;
  Grown grown_;
  /// Held while a slab is added, so that a burst of callers adds one and not one each.
  std::mutex growth_mutex_;
  mutable os::BriefMutex mutex_;
  std::size_t in_use_ = 0;
  std::size_t most_in_use_ = 0;
  std::map<std::byte*, Slab> slabs_;
  std::map<std::byte*, std::size_t> gaps_by_start_;
  std::set<std::pair<std::size_t, std::byte*>> gaps_by_size_;
  /// Small blocks that have come back, by size. Reusing one as it is holds the mutex far less long than a merge and a
  /// cut. They are merged before the pool grows or is trimmed.
  std::array<std::vector<std::byte*>, 64> shelves_;
};

}  // namespace treadle::device
