#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::runtime {

/// How a model's inputs are lengthened into a few buckets, and its outputs cut back. A plain value.
struct Padding {
  struct Input {
    std::size_t position;
    int axis;
    /// One element.
    Tensor filler;
  };

  /// An output axis that follows the inputs' length: it is `extent` from length `start`, and grows by `step` every
  /// `stride`. That covers any stack of convolutions, poolings and upsamplings.
  struct Output {
    std::size_t position;
    int axis;
    std::int64_t start;
    std::int64_t extent;
    std::int64_t stride;
    std::int64_t step;

    [[nodiscard]] std::int64_t extent_at(std::int64_t length) const noexcept;
  };

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  /// Rising. Lengths outside `shortest` to the last of these run as they are.
  std::vector<std::int64_t> buckets;
  std::int64_t shortest = 1;

  /// The length that the padded inputs share; nothing where they differ.
  [[nodiscard]] std::optional<std::int64_t> length_of(std::span<const TensorView> given) const;
  [[nodiscard]] std::int64_t bucket_for(std::int64_t length) const;
  /// `given`, with the padded inputs' shapes changed to `length`. Their data must not be read.
  [[nodiscard]] std::vector<TensorView> at_length(std::span<const TensorView> given, std::int64_t length) const;
  /// The filler of an input, repeated over `shape`.
  [[nodiscard]] TensorView filler_for(std::size_t position, const Shape& shape) const;
  /// The part of a padded output that belongs to inputs of `length`.
  [[nodiscard]] TensorView cut(std::size_t position, const TensorView& output, std::int64_t length) const;
};

/// A packed host copy of `given`, lengthened to `shape` if that is longer.
[[nodiscard]] Tensor padded_copy(const TensorView& given, const Shape& shape, const Padding* padding,
                                 std::size_t position);

}  // namespace treadle::runtime
