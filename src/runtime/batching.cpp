#include "runtime/batching.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

void copy_rows(const TensorView& to, std::int64_t to_row, const TensorView& from, std::int64_t from_row, int axis,
               std::int64_t count) {
  if (axis != 0 || !is_packed(to) || !is_packed(from) || from.size() == 0)
    return copy_on_host(slice(to, axis, to_row, count), slice(from, axis, from_row, count));
  // Making the two slices takes far longer than copying a small row.
  const std::size_t row_bytes = from.bytes() / from.shape.front();
  std::memcpy(static_cast<std::byte*>(const_cast<void*>(to.data)) + to_row * row_bytes,
              static_cast<const std::byte*>(from.data) + from_row * row_bytes, count * row_bytes);
}

}  // namespace

std::int64_t Batching::rows_in(std::span<const TensorView> inputs) const noexcept {
  std::int64_t rows = -1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const int axis = input_axes[i];
    if (axis == no_axis) continue;
    if (std::cmp_greater_equal(axis, inputs[i].shape.size()) || (rows != -1 && rows != inputs[i].shape[axis])) return 0;
    rows = inputs[i].shape[axis];
  }
  return rows;
}

std::optional<std::string> Batching::switches_in(std::span<const TensorView> inputs) const {
  constexpr std::int64_t few = 8;
  std::string values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (input_axes[i] != no_axis || is_floating(inputs[i].dtype) || inputs[i].size() > few) continue;
    if (inputs[i].place.on_card()) return std::nullopt;
    const Tensor packed = Tensor::copy_of(inputs[i]);
    values.append(static_cast<const char*>(packed.data()), packed.bytes());
  }
  return values;
}

std::int64_t Batching::size_for(const Signature& signature, std::span<const TensorView> inputs,
                                std::int64_t rows) const {
  std::int64_t smallest = unbounded;
  std::int64_t largest = 0;
  for (const auto& [least, most] : signature.extents_allowed(inputs, input_axes)) {
    if (most >= rows) smallest = std::min(smallest, std::max(least, rows));
    largest = std::max(largest, most);
  }
  return std::min(smallest, largest);
}

void Batching::check_outputs(std::span<const TensorView> outputs, std::int64_t rows) const {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = outputs[i].shape;
    if (std::cmp_greater_equal(output_axes[i], shape.size()) || shape[output_axes[i]] != rows) {
      throw ModelError(fmt::format(
          "output {} has shape {} for {} rows of input, so it cannot be divided among them; load with batching off", i,
          to_text(shape), rows));
    }
  }
}

std::vector<TensorView> with_rows(std::span<const TensorView> tensors, std::span<const int> axes, std::int64_t rows) {
  std::vector<TensorView> resized;
  resized.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    resized.push_back({.dtype = tensors[i].dtype, .shape = tensors[i].shape});
    if (!axes.empty() && axes[i] != no_axis) resized.back().shape[axes[i]] = rows;
  }
  return resized;
}

std::vector<Tensor> stack(std::span<const std::span<const TensorView>> requests, std::span<const int> axes,
                          std::int64_t size) {
  std::vector<Tensor> batch;
  for (const TensorView& whole : with_rows(requests.front(), axes, size)) {
    const std::size_t i = batch.size();
    const int axis = axes[i];
    batch.emplace_back(whole.dtype, whole.shape);
    if (axis == no_axis) {
      copy_on_host(batch[i], requests.front()[i]);
      continue;
    }
    std::int64_t row = 0;
    for (const auto& request : requests) {
      const std::int64_t count = request[i].shape[axis];
      copy_rows(batch[i], row, request[i], 0, axis, count);
      row += count;
    }
    for (; row < size; ++row) copy_rows(batch[i], row, batch[i], row - 1, axis, 1);
  }
  return batch;
}

std::vector<Tensor> rows_of(std::span<const TensorView> batch, std::span<const int> axes, std::int64_t first,
                            std::int64_t count) {
  std::vector<Tensor> part;
  part.reserve(batch.size());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (axes[i] == no_axis) {
      part.push_back(Tensor::copy_of(batch[i]));
      continue;
    }
    Shape shape = batch[i].shape;
    shape[axes[i]] = count;
    copy_rows(part.emplace_back(batch[i].dtype, std::move(shape)), 0, batch[i], first, axes[i], count);
  }
  return part;
}

std::vector<TensorView> views_of(std::span<const Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

std::size_t total_bytes(std::span<const TensorView> tensors) noexcept {
  std::size_t bytes = 0;
  for (const TensorView& tensor : tensors) bytes += tensor.bytes();
  return bytes;
}

}  // namespace treadle::runtime
