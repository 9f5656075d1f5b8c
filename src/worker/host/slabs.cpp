#include "worker/host/slabs.hpp"

#include "core/layout.hpp"
#include "runtime/card/card.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {

std::span<std::byte> Slab::bytes_at(const Extent& extent) const {
  if (extent.offset > memory_.size() || extent.bytes > memory_.size() - extent.offset ||
      extent.offset % aligned(0) != 0)
    throw InvalidInput("a message cites bytes that are not a block of its slab");
  return {memory_.data() + extent.offset, extent.bytes};
}

bool Slab::pin(runtime::Card& card) {
  std::call_once(tried_, [&] { pinned_ = card.device().pin(memory_.data(), memory_.size()); });
  return pinned_ != nullptr;
}

const std::shared_ptr<Slab>& Slabs::get(std::uint64_t name, Channel& channel) {
  if (const auto known = slabs_.find(name); known != slabs_.end()) return known->second;
  const os::Descriptor file = channel.take_file(name);
  if (!file) {
    channel.send({{.kind = Kind::wants_slab, .block = {.slab = name}}});
    throw OutOfMemory("the request's memory did not reach the worker, which may be short of file descriptors", 0);
  }
  // Unpinning waits for the whole card, and the last owner may be the dispatcher.
  const auto free_later = [](Slab* slab) { runtime::chores().post([slab] { delete slab; }); };
  return slabs_[name] = {new Slab(file), free_later};
}

void Slabs::forget(std::uint64_t name, Channel& channel) {
  if (slabs_.erase(name) == 0) std::ignore = channel.take_file(name);
}

}  // namespace treadle::worker
