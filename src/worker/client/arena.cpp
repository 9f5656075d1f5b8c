#include "worker/client/arena.hpp"

#include <thread>

#include "runtime/task_queue.hpp"

namespace treadle::worker {

// Small blocks are all of one size and are reused as they are, as cutting and joining costs more than a small request.
Block Arena::allocate(std::size_t bytes) {
  constexpr std::size_t small_bytes = 33 * 256;
  constexpr std::size_t most_spare = 1024;
  if (bytes > small_bytes) return cut(bytes);
  std::unique_lock lock(spare_mutex_);
  Block block;
  if (!spare_.empty()) {
    block = std::move(spare_.back());
    spare_.pop_back();
  }
  spare_.reserve(most_spare);
  lock.unlock();
  if (!block.memory) block = cut(small_bytes);
  const Extent extent{block.extent.slab, block.extent.offset, bytes};
  void* start = block.memory.get();
  auto keep = [this, block = std::move(block)](void*) mutable {
    Block spent = std::move(block);
    const std::scoped_lock keeping(spare_mutex_);
    if (spare_.size() < spare_.capacity()) spare_.push_back(std::move(spent));
  };
  return {{start, std::move(keep)}, extent};
}

void Arena::trim() {
  free_spare();
  pool_.trim();
}

void Arena::free_spare() {
  std::vector<Block> spare;
  const std::scoped_lock lock(spare_mutex_);
  spare.swap(spare_);
}

Block Arena::cut(std::size_t bytes) {
  device::Handle memory = pool_.allocate(bytes);
  const auto* start = static_cast<const std::byte*>(memory.get());
  const std::scoped_lock lock(mutex_);
  const auto& [base, slab] = *std::prev(slabs_.upper_bound(start));
  return {std::move(memory), {slab.name, static_cast<std::uint64_t>(start - base), bytes}};
}

void Arena::share_through(std::shared_ptr<Channel> channel) {
  const std::scoped_lock lock(mutex_);
  channel_ = std::move(channel);
  if (!channel_) return;
  for (const auto& [start, slab] : slabs_) channel_->send_file(slab.name, slab.memory->file());
}

void Arena::share_again(std::uint64_t name) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [start, slab] : slabs_) {
    if (slab.name == name && channel_) channel_->send_file(name, slab.memory->file());
  }
}

device::Handle Arena::add_slab(std::size_t bytes) {
  constexpr std::size_t page = 64 << 10;
  auto memory = std::make_unique<os::SharedMemory>((bytes + page - 1) / page * page);
  std::byte* start = memory->data();
  const std::scoped_lock lock(mutex_);
  const Slab& slab = slabs_[start] = {++slabs_made_, std::move(memory)};
  if (channel_) channel_->send_file(slab.name, slab.memory->file());
  return {start, [this](std::byte* done) {
            std::unique_lock removing(mutex_);
            const auto removed = slabs_.extract(done);
            if (channel_) channel_->send({{.kind = Kind::forget_slab, .block = {.slab = removed.mapped().name}}});
            removing.unlock();
          }};
}

// A burst's memory goes back a few seconds after the burst.
void Arena::shrink_later() {
  constexpr std::size_t worth_keeping = std::size_t{64} << 20;
  if (bytes() <= worth_keeping || is_shrinking_.exchange(true)) return;
  runtime::chores().post([this] {
    do {
      std::this_thread::sleep_for(std::chrono::seconds(2));
      free_spare();
      pool_.trim_if_oversized();
    } while (bytes() > worth_keeping);
    is_shrinking_ = false;
  });
}

}  // namespace treadle::worker
