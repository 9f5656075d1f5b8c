#include "runtime/padding.hpp"

#include <algorithm>
#include <utility>

#include "core/host_copy.hpp"
#include "core/layout.hpp"

namespace treadle::runtime {

std::int64_t Padding::Output::extent_at(std::int64_t length) const noexcept {
  const std::int64_t past = length - start;
  const std::int64_t strides = past >= 0 ? past / stride : -((stride - 1 - past) / stride);
  return extent + strides * step;
}

std::optional<std::int64_t> Padding::length_of(std::span<const TensorView> given) const {
  std::optional<std::int64_t> length;
  for (const Input& input : inputs) {
    const Shape& shape = given[input.position].shape;
    if (std::cmp_greater_equal(input.axis, shape.size()) || (length && length != shape[input.axis]))
      return std::nullopt;
    length = shape[input.axis];
  }
  return length;
}

std::int64_t Padding::bucket_for(std::int64_t length) const {
  const auto bucket = std::ranges::lower_bound(buckets, length);
  return length < shortest || bucket == buckets.end() ? length : *bucket;
}

std::vector<TensorView> Padding::at_length(std::span<const TensorView> given, std::int64_t length) const {
  std::vector<TensorView> resized(given.begin(), given.end());
  for (const Input& input : inputs) resized[input.position].shape[input.axis] = length;
  return resized;
}

TensorView Padding::filler_for(std::size_t position, const Shape& shape) const {
  const Tensor& filler = std::ranges::find(inputs, position, &Input::position)->filler;
  return {.data = filler.data(), .dtype = filler.dtype(), .shape = shape, .strides = Shape(shape.size(), 0)};
}

TensorView Padding::cut(std::size_t position, const TensorView& output, std::int64_t length) const {
  Shape shape = output.shape;
  for (const Output& rule : outputs) {
    if (rule.position == position)
      shape[rule.axis] = std::clamp<std::int64_t>(rule.extent_at(length), 0, shape[rule.axis]);
  }
  return corner(output, shape);
}

Tensor padded_copy(const TensorView& given, const Shape& shape, const Padding* padding, std::size_t position) {
  if (shape == given.shape) return Tensor::copy_of(given);
  Tensor padded = Tensor::copy_of(padding->filler_for(position, shape));
  copy_on_host(corner(padded, given.shape), given);
  return padded;
}

}  // namespace treadle::runtime
