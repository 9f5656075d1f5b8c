#include "runtime/card/staging.hpp"

#include <algorithm>

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "os/busy_core.hpp"
#include "runtime/card/copy_team.hpp"

namespace treadle::runtime {
namespace {

using device::Memory;

// Below this, a copy is over before streaming stores would have paid for themselves.
constexpr std::size_t large_bytes = 64 << 10;
// From this, a lone caller gains by a copy engine too.
constexpr std::size_t huge_bytes = 1 << 20;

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

PinnedInputs stage_host_inputs(Card& card, const Order& order, Traffic traffic, Request& request) {
  const auto on_host = [&](std::size_t i) { return !order.inputs[i].place.on_card(); };
  const bool is_lent = order.pinned.owner && request.delivery.padding == nullptr;
  const auto [pinned, bytes] = share_block(request.inputs, on_host, {}, [&](std::size_t size) {
    return is_lent ? order.pinned.owner : card.allocate(Memory::pinned, size);
  });
  if (!pinned) return {};
  request.memory.push_back(pinned);
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    if (!on_host(i) || is_lent) continue;
    const TensorView& from = order.inputs[i];
    const TensorView& to = request.inputs[i];
    if (to.shape != from.shape) {
      copy_on_host(to, request.delivery.padding->filler_for(i, to.shape));
      copy_on_host(corner(to, from.shape), from);
    } else {
      copy_for_card(to, from, !order.blocking || traffic != Traffic::heavy || from.bytes() >= 16 * huge_bytes);
    }
  }
  return {pinned, bytes};
}

void stage_card_inputs(Card& card, const Order& order, Request& request) {
  const auto is_resident = [&](std::size_t i) { return !order.resident.empty() && order.resident[i]; };
  const auto needs_copy = [&](std::size_t i) {
    const TensorView& input = order.inputs[i];
    const bool stays_put = is_resident(i) || order.lends_inputs();
    return input.place.on_card() && !(stays_put && is_packed(input) && input.shape == request.inputs[i].shape);
  };
  request.memory.insert(request.memory.end(), order.resident.begin(), order.resident.end());
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    const Place lent = order.inputs[i].place;
    if (!lent.on_card() || is_resident(i) || needs_copy(i)) continue;
    if (!card.device().is_idle(lent.stream)) request.transfers.push_back(card.mark(lent.stream, {}));
  }
  const Place place{card.device().ordinal(), request.delivery.place.stream};
  const device::Handle block = share_block(request.inputs, needs_copy, place, [&](std::size_t size) {
                                 return card.allocate(Memory::card, size);
                               }).first;
  if (!block) return;
  device::Device& device = card.device();
  std::vector<std::shared_ptr<void>> in_use{block};
  request.memory.push_back(block);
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
    for (std::size_t i = 0; i < order.inputs.size(); ++i) {
      if (needs_copy(i)) std::ignore = card.mark(order.inputs[i].place.stream, in_use);
    }
    throw;
  }
  request.transfers.push_back(card.mark(place.stream, std::move(in_use)));
}

}  // namespace

void copy_for_card(const TensorView& to, const TensorView& from, bool with_help) {
  if (from.bytes() < large_bytes || !is_packed(from)) return copy_on_host(to, from);
  const os::BusyCore busy;
  (with_help ? copy_with_help : copy_past_cache)(const_cast<void*>(to.data), from.data, from.bytes());
}

bool goes_by_copy_engine(std::size_t bytes, Traffic traffic) noexcept {
  return traffic != Traffic::none && bytes >= (traffic == Traffic::heavy ? large_bytes : huge_bytes);
}

PinnedInputs stage_inputs(Card& card, const Order& order, Traffic traffic, Request& request) {
  PinnedInputs pinned = stage_host_inputs(card, order, traffic, request);
  stage_card_inputs(card, order, request);
  return pinned;
}

void upload_inputs(Card& card, const Signature& signature, const PinnedInputs& pinned, Traffic traffic,
                   Request& request) {
  if (!goes_by_copy_engine(pinned.bytes, traffic)) return;
  const device::Handle twin = card.allocate(Memory::card, pinned.bytes);
  request.memory.push_back(twin);
  request.transfers.push_back(card.send(Memory::card, twin, pinned.block, pinned.bytes));
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    TensorView& input = request.inputs[i];
    if (input.place.on_card() || signature.is_shape_tensor(i)) continue;
    const auto offset = static_cast<const std::byte*>(input.data) - static_cast<std::byte*>(pinned.block.get());
    input.data = static_cast<std::byte*>(twin.get()) + offset;
  }
}

void stage_results(Card& card, std::vector<TensorView> outputs, Request& request) {
  const Place users = request.delivery.place;
  const auto is_kept = [&](std::size_t i) { return !request.keep.empty() && request.keep[i]; };
  const device::Handle kept = share_block(outputs, is_kept, {card.device().ordinal()}, [&](std::size_t size) {
                                return card.allocate(Memory::card, size);
                              }).first;
  const auto [returned, bytes] = share_block(outputs, std::not_fn(is_kept), users, [&](std::size_t size) {
    if (users.on_card()) return card.allocate_for_user(size, users.stream);
    const Loan& loan = request.pinned;
    return size <= loan.room.size() ? device::Handle(loan.owner, loan.room.data())
                                    : card.allocate(Memory::pinned, size);
  });
  request.download = {};
  if (!users.on_card() && bytes >= large_bytes) request.download = {returned, nullptr, bytes};
  request.results.clear();
  request.results.reserve(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    request.results.emplace_back(std::move(outputs[i]), is_kept(i) ? kept : returned);
}

void divert_results(Card& card, Traffic traffic, Request& request) {
  if (goes_by_copy_engine(request.download.bytes, traffic))
    request.download.from = card.allocate(Memory::card, request.download.bytes);
}

void* result_address(const Request& request, std::size_t output) noexcept {
  const Tensor& result = request.results[output];
  if (!request.download.from || result.place().on_card()) return result.data();
  const auto offset = static_cast<std::byte*>(result.data()) - static_cast<std::byte*>(request.download.to.get());
  return static_cast<std::byte*>(request.download.from.get()) + offset;
}

}  // namespace treadle::runtime
