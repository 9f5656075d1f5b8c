#include "vision/on_card.hpp"

#include <algorithm>

#include "core/host_copy.hpp"
#include "core/layout.hpp"

namespace treadle::vision {

void warp_on_card(runtime::Card& card, std::span<const Warp> warps, const Target& target, void* stream) {
  constexpr unsigned across = 32;
  constexpr unsigned down = 8;
  while (!warps.empty()) {
    const auto count = static_cast<unsigned>(std::min<std::size_t>(warps.size(), WarpLaunch::most_warps));
    WarpLaunch launch{.target = target, .count = static_cast<int>(count)};
    std::ranges::copy(warps.first(count), launch.warps);
    warps = warps.subspan(count);
    const device::Grid grid{.blocks = {(target.width + across - 1) / across, (target.height + down - 1) / down, count},
                            .threads = {across, down}};
    launch_kernel(card, "treadle_warp", grid, launch, stream);
  }
}

Tensor pin(runtime::Card& card, const TensorView& pixels) {
  require_sound(pixels.shape, pixels.dtype);
  const device::Handle memory = card.allocate(device::Memory::pinned, pixels.bytes());
  Tensor pinned({.data = memory.get(), .dtype = pixels.dtype, .shape = pixels.shape}, memory);
  is_packed(pixels) ? copy_past_cache(pinned.data(), pixels.data, pixels.bytes()) : copy_on_host(pinned, pixels);
  return pinned;
}

Tensor Workplace::allocate(DType dtype, Shape shape) const {
  require_sound(shape, dtype);
  TensorView view{.dtype = dtype, .shape = std::move(shape), .place = {card.device().ordinal(), stream}};
  const std::size_t bytes = aligned(view.bytes());
  device::Handle memory = for_user ? card.allocate_for_user(bytes, stream) : card.allocate(device::Memory::card, bytes);
  view.data = memory.get();
  return {std::move(view), std::move(memory)};
}

Tensor Workplace::upload(const Tensor& pinned) const {
  Tensor pixels = allocate(pinned.dtype(), pinned.shape());
  card.device().transfer(pixels.data(), pinned.data(), pinned.bytes(), stream);
  std::ignore = card.mark(stream, {pinned.owner()});
  return pixels;
}

Tensor Workplace::decode(const PictureFile& file) const {
  if (const std::string jpeg = has_jpeg_hardware(card) ? file.plain_jpeg() : ""; !jpeg.empty()) {
    const auto [width, height] = file.header().size;
    Tensor pixels = allocate(DType::uint8, {height, width, 3});
    if (decode_in_hardware(card, {jpeg, pixels.data(), width, height})) return pixels;
  }
  return upload(pin(card, file.decode()));
}

}  // namespace treadle::vision
