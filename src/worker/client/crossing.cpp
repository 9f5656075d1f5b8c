#include "worker/client/crossing.hpp"

#include "core/host_copy.hpp"
#include "runtime/card/staging.hpp"

namespace treadle::worker {
namespace {

using runtime::Card;

// A worker has its own CUDA context, so a tensor on a card crosses by way of pinned memory.
template <class Copy>
void through_pinned(const TensorView& on_card, const Copy& copy) {
  Card& card = Card::get(on_card.place.card);
  card.explaining_faults([&] {
    const device::Handle memory = card.allocate(device::Memory::pinned, on_card.bytes());
    copy(card.device(), TensorView{memory.get(), on_card.dtype, on_card.shape});
  });
}

Tensor upload(const TensorView& result, Place place) {
  const device::Handle memory = Card::get(place.card).allocate_for_user(result.bytes(), place.stream);
  Tensor uploaded({.data = memory.get(), .dtype = result.dtype, .shape = result.shape, .place = place}, memory);
  through_pinned(uploaded, [&](device::Device& device, const TensorView& pinned) {
    copy_on_host(pinned, result);
    const device::Handle stream = device.create_stream(0);
    device.copy_tensor(uploaded, pinned, stream.get());
    device.drain(stream.get());
  });
  return uploaded;
}

}  // namespace

void copy_in(std::span<const TensorView> shared, std::span<const TensorView> given, Reader reader) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].place.on_card()) {
      through_pinned(given[i], [&](device::Device& device, const TensorView& pinned) {
        device.copy_tensor(pinned, given[i], given[i].place.stream);
        device.drain(given[i].place.stream);
        copy_on_host(shared[i], pinned);
      });
    } else if (reader == Reader::host) {
      copy_on_host(shared[i], given[i]);
    } else {
      runtime::copy_for_card(shared[i], given[i], reader == Reader::idle_card);
    }
  }
}

std::vector<Tensor> copy_out(std::vector<Tensor> shared, Place place) {
  for (Tensor& result : shared) result = place.on_card() ? upload(result, place) : Tensor::copy_of(result);
  return shared;
}

}  // namespace treadle::worker
