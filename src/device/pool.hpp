#pragma once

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
  Pool(Device& device, Memory memory) : device_(device), memory_(memory) {}

  [[nodiscard]] Handle allocate(std::size_t bytes);
  /// Frees the slabs that hold no block.
  void trim();
  [[nodiscard]] std::size_t reserved() const;

 private:
  struct Slab {
    Handle memory;
    std::size_t bytes;
  };

  std::byte* cut(std::size_t bytes);
  void give_back(std::byte* start, std::size_t bytes) noexcept;
  void add_gap(std::byte* start, std::size_t bytes);
  void remove_gap(std::byte* start, std::size_t bytes);

  Device& device_;
  Memory memory_;
  /// Held while a slab is added, so that a burst of callers adds one and not one each.
  std::mutex growth_mutex_;
  mutable os::BriefMutex mutex_;
  std::map<std::byte*, Slab> slabs_;
  std::map<std::byte*, std::size_t> gaps_by_start_;
  std::set<std::pair<std::size_t, std::byte*>> gaps_by_size_;
};

}  // namespace treadle::device
