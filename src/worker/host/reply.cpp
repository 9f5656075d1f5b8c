#include "worker/host/reply.hpp"

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "runtime/request.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {

Reply::~Reply() {
  if (!is_done_) tell(Kind::released);
}

void Reply::borrow(std::shared_ptr<Slab> slab, const Extent& extent, std::vector<TensorView> inputs) {
  std::span<std::byte> block = slab->bytes_at(extent);
  if (progress_ == nullptr) {
    if (block.size() < progress_bytes) throw InvalidInput("a call's block is too small");
    progress_ = reinterpret_cast<std::atomic<runtime::Progress>*>(block.last(progress_bytes).data());
    block = block.first(block.size() - progress_bytes);
  }
  room_ = place_in(block, inputs);
  start_ = block.data();
  inputs_ = std::move(inputs);
  (slab_ ? spill_slab_ : slab_) = std::move(slab);
}

void Reply::tell(Kind kind, std::string_view text) const {
  channel_->send({.header = {.kind = kind, .call = header_.call}, .text = std::string(text)});
}

void Reply::fail(const std::exception_ptr& error) const { channel_->send(failure_of(header_.call, error)); }

bool Reply::is_quick(const std::vector<Tensor>& results) const {
  return are_in_place(results) || block_size(results) <= runtime::quick_bytes;
}

bool Reply::take(std::vector<Tensor> results) {
  const bool in_place = are_in_place(results);
  for (Tensor& result : results) {
    const auto* bytes = static_cast<const std::byte*>(result.data());
    if (bytes < start_ || bytes >= room_.data() + room_.size()) continue;
    // Such a tensor owns this reply, and may lie where another is about to go.
    result = in_place ? Tensor(result.view(), nullptr) : Tensor::copy_of(result);
  }
  results_ = std::move(results);
  return block_size(results_) <= room_.size();
}

void Reply::send() {
  if (const std::size_t bytes = block_size(results_); bytes > room_.size())
    return channel_->send({{.kind = Kind::wants_room, .call = header_.call, .block = {.bytes = bytes}}});
  const std::vector<Tensor> results = std::exchange(results_, {});
  Message done{{.kind = Kind::done, .call = header_.call}, runtime::views_of(results)};
  place_in(room_, done.tensors);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (done.tensors[i].data != results[i].data()) copy_on_host(done.tensors[i], results[i]);
  }
  channel_->send(done);
  is_done_ = true;
}

bool Reply::are_in_place(const std::vector<Tensor>& results) const {
  std::size_t offset = 0;
  for (const Tensor& result : results) {
    if (offset >= room_.size() || result.data() != room_.data() + offset) return false;
    offset += aligned(result.bytes());
  }
  return true;
}

}  // namespace treadle::worker
