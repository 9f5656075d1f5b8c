#include "runtime/bundle.hpp"

#include <algorithm>
#include <functional>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

bool Bundle::suits(const Batching& batching) noexcept {
  return !batching.input_axes.empty() && std::ranges::all_of(batching.input_axes, std::logical_not()) &&
         std::ranges::all_of(batching.output_axes, std::logical_not());
}

std::int64_t Bundle::rows_if_small(std::span<const TensorView> inputs) noexcept {
  constexpr std::size_t most_bytes = 2048;
  std::size_t total = 0;
  std::int64_t rows = 0;
  for (const TensorView& input : inputs) {
    const std::size_t bytes = input.bytes();
    if (bytes == 0 || input.shape.empty() || input.place.on_card() || !is_packed(input)) return 0;
    if (rows != 0 && rows != input.shape.front()) return 0;
    rows = input.shape.front();
    total += bytes;
  }
  return total <= most_bytes && rows <= enough_rows / 4 ? rows : 0;
}

Bundle::Bundle(std::span<const TensorView> like, std::int64_t rows) {
  inputs_.reserve(like.size());
  for (const TensorView& given : like) {
    Input& input = inputs_.emplace_back(Input{{.dtype = given.dtype, .shape = given.shape}});
    input.row.shape.front() = 1;
    input.row_bytes = input.row.bytes();
    input.bytes.reserve(rows * input.row_bytes);
  }
  ends_.reserve(rows);
}

bool Bundle::takes(std::span<const TensorView> inputs) const noexcept {
  if (rows() + inputs.front().shape.front() > enough_rows) return false;
  return std::ranges::equal(inputs_, inputs, [](const Input& own, const TensorView& given) {
    return std::ranges::equal(std::span(own.row.shape).subspan(1), std::span(given.shape).subspan(1));
  });
}

void Bundle::add(std::span<const TensorView> inputs) {
  const std::int64_t before = rows();
  const std::int64_t added = inputs.front().shape.front();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Input& input = inputs_[i];
    input.bytes.resize(before * input.row_bytes);
    input.bytes.append(static_cast<const char*>(inputs[i].data), added * input.row_bytes);
  }
  ends_.push_back(before + added);
}

std::vector<TensorView> Bundle::inputs() const {
  std::vector<TensorView> joined;
  joined.reserve(inputs_.size());
  for (const Input& input : inputs_) {
    TensorView& whole = joined.emplace_back(input.row);
    whole.data = input.bytes.data();
    whole.shape.front() = rows();
  }
  return joined;
}

void Bundle::check(const Batching& batching, std::span<const TensorView> results) const {
  batching.check_outputs(results, rows());
  // As in any shared batch, a NaN can cross between rows that no number can.
  if (size() > 1 && std::ranges::any_of(results, holds_nan)) throw ModelError("a shared batch gave NaN");
}

TensorView Bundle::part_of(const TensorView& whole, std::size_t member) const {
  const std::int64_t first = member == 0 ? 0 : ends_[member - 1];
  TensorView part{static_cast<const char*>(whole.data) + whole.bytes() / rows() * first, whole.dtype, whole.shape};
  part.shape.front() = ends_[member] - first;
  return part;
}

std::vector<TensorView> Bundle::inputs_of(std::size_t member) const {
  std::vector<TensorView> own = inputs();
  for (TensorView& input : own) input = part_of(input, member);
  return own;
}

}  // namespace treadle::runtime
