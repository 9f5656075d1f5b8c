#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/signature.hpp"

namespace treadle::runtime {

/// Along which axes a model's rows lie. A plain value.
struct Batching {
  /// `no_axis` for an input that all the rows of a batch share.
  std::vector<int> input_axes;
  std::vector<int> output_axes;

  bool operator==(const Batching&) const = default;

  /// The rows that a request holds; 0 where its inputs disagree, or are of too low a rank to say.
  [[nodiscard]] std::int64_t rows_in(std::span<const TensorView> inputs) const noexcept;
  /// The values of the shared inputs that are a few integers, which may pick another path through the model. Nothing
  /// where one is on a card.
  [[nodiscard]] std::optional<std::string> switches_in(std::span<const TensorView> inputs) const;
  /// The smallest batch of inputs like these that the model takes and that holds `rows`; or else the largest.
  [[nodiscard]] std::int64_t size_for(const Signature& signature, std::span<const TensorView> inputs,
                                      std::int64_t rows) const;
  /// Throws ModelError unless every output of a batch has `rows`.
  void check_outputs(std::span<const TensorView> outputs, std::int64_t rows) const;
};

/// The tensors' types and shapes, with `rows` along `axes`, and no data.
[[nodiscard]] std::vector<TensorView> with_rows(std::span<const TensorView> tensors, std::span<const int> axes,
                                                std::int64_t rows);

/// Stacks host requests into a batch of `size`. Spare rows repeat the last, so that they hold nothing invalid.
[[nodiscard]] std::vector<Tensor> stack(std::span<const std::span<const TensorView>> requests,
                                        std::span<const int> axes, std::int64_t size);

/// Copies some rows of a batch of host tensors.
[[nodiscard]] std::vector<Tensor> rows_of(std::span<const TensorView> batch, std::span<const int> axes,
                                          std::int64_t first, std::int64_t count);

[[nodiscard]] std::vector<TensorView> views_of(std::span<const Tensor> tensors);
[[nodiscard]] std::size_t total_bytes(std::span<const TensorView> tensors) noexcept;

}  // namespace treadle::runtime
