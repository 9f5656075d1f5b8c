// Turns tensors and the steps' options into warps and targets. Every function is safe from any thread, and throws
// InvalidInput for what makes no sense.
#pragma once

#include <span>

#include "treadle/pictures.hpp"
#include "vision/warp.hpp"

namespace treadle::vision {

inline constexpr int longest_side = 1 << 16;

/// Checks that the tensor is a picture, and says whether it holds a file.
bool is_encoded(const TensorView& picture);
void check_size(pictures::Size size);

[[nodiscard]] Pixels pixels_of(const TensorView& picture);
/// Pixels as they are stored, seen as an Exif orientation says.
[[nodiscard]] TensorView upright(TensorView stored, int orientation);

[[nodiscard]] Warp resizing_warp(const Pixels& source, const pictures::Resizing& resizing);
[[nodiscard]] Warp cropping_warp(const Pixels& source, std::span<const float, 4> box, pictures::Size size);
[[nodiscard]] Warp aligning_warp(const Pixels& source, std::span<const float, 10> face, pictures::Size size);

/// For packed rows of `size`, with nowhere to write yet. Each channel's plane holds `frames` of them.
[[nodiscard]] Target target_for(const pictures::Format& format, pictures::Size size, std::int64_t frames = 1);
/// [rows, channels, height, width], or with the channels last.
[[nodiscard]] Shape batch_shape(const pictures::Format& format, pictures::Size size, std::int64_t rows);

}  // namespace treadle::vision
