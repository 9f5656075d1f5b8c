#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "device/pool.hpp"
#include "worker/channel.hpp"

namespace treadle::worker {

/// Shared memory that is this process's until `memory` goes. A plain value.
struct Block {
  device::Handle memory;
  Extent extent;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(memory.get()), extent.bytes};
  }
};

/// The memory that one process shares with one card's worker. It outlives any worker, so a request that is run again
/// needs no second copy. Safe from any thread; never destroyed.
class Arena {
 public:
  [[nodiscard]] Block allocate(std::size_t bytes);
  /// Sends every slab down `channel`, and each later one; or, given none, stops.
  void share_through(std::shared_ptr<Channel> channel);
  void share_again(std::uint64_t name);
  void trim();
  [[nodiscard]] std::size_t bytes() const { return pool_.reserved(); }

 private:
  struct Slab {
    std::uint64_t name;
    std::unique_ptr<os::SharedMemory> memory;
  };

  [[nodiscard]] Block cut(std::size_t bytes);
  void free_spare();
  [[nodiscard]] device::Handle add_slab(std::size_t bytes);
  void shrink_later();

  alignas(64) os::BriefMutex spare_mutex_;
  std::vector<Block> spare_;

  alignas(64) os::BriefMutex mutex_;
  std::map<const std::byte*, Slab> slabs_;
  std::uint64_t slabs_made_ = 0;
  std::shared_ptr<Channel> channel_;
  std::atomic<bool> is_shrinking_{false};
  device::Pool pool_{[this](std::size_t bytes) { return add_slab(bytes); }, [this](const auto&) { shrink_later(); }};
};

}  // namespace treadle::worker
