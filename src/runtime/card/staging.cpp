#include "runtime/card/staging.hpp"

#include <algorithm>

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "runtime/card/copy_team.hpp"

namespace treadle::runtime {
namespace {

using device::Memory;

// Below this, a copy is over before streaming stores or a copy engine would have paid for themselves.
constexpr std::size_t large_bytes = 64 << 10;
// From this, a lone caller gains by waking the copy team.
constexpr std::size_t huge_bytes = 2 << 20;

// Gives the chosen views places in one block from `allocate`, and returns it with its size.
template <class Chosen, class Allocate>
std::pair<device::Handle, std::size_t> share_block(std::vector<TensorView>& views, const Chosen& chosen, Place place,
                                                   const Allocate& allocate) {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < views.size(); ++i) bytes += chosen(i) ? aligned(views[i].bytes()) : 0;
  if (bytes == 0) return {};
  device::Handle block = allocate(bytes);
  auto* next = static_cast<std::byte*>(block.get());
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (!chosen(i)) continue;
    lay_out(std::span(&views[i], 1), next, place);
    next += aligned(views[i].bytes());
  }
  return {std::move(block), bytes};
}

void stage_host_inputs(Card& card, const Signature& signature, const Order& order, bool upload, Request& request) {
  const auto on_host = [&](std::size_t i) { return !order.inputs[i].place.on_card(); };
  const auto [pinned, bytes] =
      share_block(request.inputs, on_host, {}, [&](std::size_t size) { return card.allocate(Memory::pinned, size); });
  if (!pinned) return;
  request.memory.push_back(pinned);
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    if (!on_host(i)) continue;
    const TensorView& from = order.inputs[i];
    const TensorView& to = request.inputs[i];
    if (to.shape != from.shape) {
      copy_on_host(to, request.delivery.padding->filler_for(i, to.shape));
      copy_on_host(corner(to, from.shape), from);
    } else if (from.bytes() < large_bytes || !is_packed(from)) {
      copy_on_host(to, from);
    } else if (order.streaming || (!upload && from.bytes() >= huge_bytes)) {
      copy_with_help(const_cast<void*>(to.data), from.data, from.bytes());
    } else {
      copy_past_cache(const_cast<void*>(to.data), from.data, from.bytes());
    }
  }
  if (!upload || bytes < large_bytes) return;
  const device::Handle twin = card.allocate(Memory::card, bytes);
  request.upload = card.upload(twin, pinned, bytes);
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    if (!on_host(i) || signature.is_shape_tensor(i)) continue;
    const auto offset = static_cast<const std::byte*>(request.inputs[i].data) - static_cast<std::byte*>(pinned.get());
    request.inputs[i].data = static_cast<std::byte*>(twin.get()) + offset;
  }
}

void stage_card_inputs(Card& card, const Order& order, Request& request) {
  const auto needs_copy = [&](std::size_t i) {
    const TensorView& input = order.inputs[i];
    const bool is_ready =
        !order.resident.empty() && order.resident[i] && is_packed(input) && input.shape == request.inputs[i].shape;
    return input.place.on_card() && !is_ready;
  };
  request.memory.insert(request.memory.end(), order.resident.begin(), order.resident.end());
  const Place place{card.device().ordinal(), request.delivery.place.stream};
  const device::Handle block = share_block(request.inputs, needs_copy, place, [&](std::size_t size) {
                                 return card.allocate(Memory::card, size);
                               }).first;
  if (!block) return;
  device::Device& device = card.device();
  std::vector<std::shared_ptr<void>> in_use{block};
  const auto copy = [&](std::size_t i) {
    const TensorView& from = order.inputs[i];
    const TensorView& to = request.inputs[i];
    void* stream = from.place.stream;
    if (to.shape != from.shape) {
      TensorView filler = request.delivery.padding->filler_for(i, to.shape);
      const device::Handle element = card.allocate(Memory::pinned, size_of(filler.dtype));
      in_use.push_back(element);
      std::copy_n(static_cast<const char*>(filler.data), size_of(filler.dtype), static_cast<char*>(element.get()));
      filler.data = element.get();
      device.copy_tensor(to, filler, stream);
    }
    device.copy_tensor(corner(to, from.shape), from, stream);
    if (stream != place.stream) device.order_after(place.stream, card.mark(stream, in_use)->event.get());
  };
  try {
    for (std::size_t i = 0; i < order.inputs.size(); ++i) {
      if (needs_copy(i)) copy(i);
    }
  } catch (const std::exception&) {
    std::ignore = card.mark(place.stream, std::move(in_use));
    throw;
  }
  request.arrival_copy = card.mark(place.stream, std::move(in_use));
}

}  // namespace

void stage_inputs(Card& card, const Signature& signature, const Order& order, bool upload, Request& request) {
  stage_host_inputs(card, signature, order, upload, request);
  stage_card_inputs(card, order, request);
}

void stage_results(Card& card, std::vector<TensorView> outputs, Request& request) {
  const Place users = request.delivery.place;
  const auto is_kept = [&](std::size_t i) { return !request.keep.empty() && request.keep[i]; };
  const device::Handle kept = share_block(outputs, is_kept, {card.device().ordinal()}, [&](std::size_t size) {
                                return card.allocate(Memory::card, size);
                              }).first;
  const device::Handle returned =
      share_block(outputs, std::not_fn(is_kept), users, [&](std::size_t size) {
        return users.on_card() ? card.allocate_for_user(size, users.stream) : card.allocate(Memory::pinned, size);
      }).first;
  request.results.clear();
  request.results.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    request.results.emplace_back(std::move(outputs[i]), is_kept(i) ? kept : returned);
}

}  // namespace treadle::runtime
