// Pictures on a card. Every function is safe from any thread.
#pragma once

#include <span>
#include <string_view>

#include "runtime/card/card.hpp"
#include "vision/codecs/picture_file.hpp"
#include "vision/warp.hpp"

// cuda/kernels.cu, compiled and embedded by the build.
extern "C" const unsigned long long treadle_picture_kernels[];  // NOLINT(modernize-avoid-c-arrays)

namespace treadle::vision {

template <class Argument>
void launch_kernel(runtime::Card& card, std::string_view name, device::Grid grid, const Argument& argument,
                   void* stream) {
  card.device().run_kernel(treadle_picture_kernels, name, grid, &argument, stream);
}

void warp_on_card(runtime::Card& card, std::span<const Warp> warps, const Target& target, void* stream);

/// A packed copy of host pixels in pinned memory.
[[nodiscard]] Tensor pin(runtime::Card& card, const TensorView& pixels);

/// A stream to work on, and the memory for that work. A plain value.
struct Workplace {
  runtime::Card& card;
  void* stream;
  /// Whether memory is reused only once the stream has passed its release. If not, its holder waits for the stream.
  bool for_user = false;

  [[nodiscard]] Tensor allocate(DType dtype, Shape shape) const;
  /// Starts a copy of pinned pixels to the card.
  [[nodiscard]] Tensor upload(const Tensor& pinned) const;
  /// A file's pixels as they are stored: from the card's hardware where that takes the file, or else from the CPU.
  [[nodiscard]] Tensor decode(const PictureFile& file) const;
};

/// Opens the card's hardware decoder unless that has been tried, and says what decodes its JPEGs.
[[nodiscard]] std::string jpeg_decoder_of(runtime::Card& card);
[[nodiscard]] bool has_jpeg_hardware(runtime::Card& card);
/// Decodes a plain JPEG in one batch with other threads' files, and waits for it. False where the hardware refuses the
/// batch.
[[nodiscard]] bool decode_in_hardware(runtime::Card& card, const device::JpegJob& job);

}  // namespace treadle::vision
