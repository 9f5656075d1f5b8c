#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "device/device.hpp"
#include "worker/channel.hpp"

namespace treadle::runtime {
class Card;
}

namespace treadle::worker {

/// A piece of a client's shared memory, as the worker sees it. Safe from any thread.
class Slab {
 public:
  explicit Slab(const os::Descriptor& file) : memory_(file) {}

  /// Throws InvalidInput unless the extent lies within it, aligned.
  [[nodiscard]] std::span<std::byte> bytes_at(const Extent& extent) const;
  /// Whether the card can reach it. Only the first call tries, as a worker has one card.
  [[nodiscard]] bool pin(runtime::Card& card);

 private:
  os::SharedMemory memory_;
  std::once_flag tried_;
  device::Handle pinned_;
};

/// One client's slabs. Only for the thread that serves its channel.
class Slabs {
 public:
  /// Throws OutOfMemory, and asks for it again, if it has not arrived.
  [[nodiscard]] const std::shared_ptr<Slab>& get(std::uint64_t name, Channel& channel);
  void forget(std::uint64_t name, Channel& channel);

 private:
  std::map<std::uint64_t, std::shared_ptr<Slab>> slabs_;
};

}  // namespace treadle::worker
