// Arithmetic on shapes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "treadle/tensor.hpp"

namespace treadle {

/// Such as "[1, 3, 224, 224]".
[[nodiscard]] std::string to_text(const Shape& shape);
/// Such as "1.5 MiB".
[[nodiscard]] std::string size_text(std::size_t bytes);

[[nodiscard]] std::int64_t volume(std::span<const std::int64_t> shape) noexcept;
/// Throws InvalidInput for a negative extent, or a size that no memory could hold.
void require_sound(const Shape& shape, DType dtype);

/// The view's strides, worked out where it leaves them empty.
[[nodiscard]] Shape strides_of(const TensorView& view);
[[nodiscard]] bool is_packed(const TensorView& view) noexcept;
/// `count` entries along `axis`, from `start`.
[[nodiscard]] TensorView slice(const TensorView& view, int axis, std::int64_t start, std::int64_t count);
/// The part of `view` that starts at its origin and has `shape`.
[[nodiscard]] TensorView corner(const TensorView& view, const Shape& shape);

/// A copy between two views of one shape, in the fewest loops: `run` bytes at each index of `extents`.
struct CopyLoops {
  Shape extents;
  Shape to_strides;
  Shape from_strides;
  std::size_t run = 0;
};
[[nodiscard]] CopyLoops plan_copy(const TensorView& to, const TensorView& from);

/// TensorRT's alignment for tensor addresses, which we keep everywhere. Never 0, as addresses must not be null.
[[nodiscard]] constexpr std::size_t aligned(std::size_t bytes) noexcept {
  constexpr std::size_t alignment = 256;
  return bytes == 0 ? alignment : (bytes + alignment - 1) / alignment * alignment;
}

/// The size of one block that holds all of `views`, packed and aligned.
[[nodiscard]] std::size_t block_size(std::span<const TensorView> views) noexcept;
[[nodiscard]] std::size_t block_size(std::span<const Tensor> tensors) noexcept;
/// Points `views` into such a block.
void lay_out(std::span<TensorView> views, void* block, Place place) noexcept;

}  // namespace treadle
