#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "treadle/dtype.hpp"
#include "treadle/shape.hpp"

namespace treadle {

/// Where a tensor's memory is.
struct Place {
  static constexpr int host = -1;

  /// The CUDA ordinal, or `host`.
  int card = host;
  /// The `cudaStream_t` whose work produces or reads the tensor; null is the legacy default stream.
  void* stream = nullptr;

  [[nodiscard]] bool on_card() const noexcept { return card != host; }
};

/// Someone else's memory, in any layout. Treadle is done with it when the call that took it returns; for memory on
/// a card, when `place.stream` reaches that point. A plain value: const use is safe from any thread.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  Shape shape;
  /// In bytes, one for each axis, and may be zero or negative. Empty means packed in row-major order.
  Shape strides;
  Place place;

  /// The number of elements.
  [[nodiscard]] std::int64_t size() const noexcept {
    return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  }
  /// The size of a packed copy.
  [[nodiscard]] std::size_t bytes() const noexcept { return static_cast<std::size_t>(size()) * size_of(dtype); }
};

/// A packed view of `count` elements. Throws InvalidInput unless `shape` holds exactly that many.
[[nodiscard]] TensorView view(const void* data, std::size_t count, DType dtype, Shape shape);

/// A packed view of a vector, array or span.
template <std::ranges::contiguous_range Range>
[[nodiscard]] TensorView view(const Range& values, Shape shape) {
  return view(std::ranges::data(values), std::ranges::size(values), dtype_of<std::ranges::range_value_t<Range>>(),
              std::move(shape));
}

/// A packed tensor that keeps its memory alive, whatever becomes of the model that made it. Copies share the memory.
/// Const use is safe from any thread.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialised host memory.
  Tensor(DType dtype, Shape shape);
  /// Packed memory that `owner` keeps alive.
  Tensor(TensorView packed, std::shared_ptr<void> owner) : view_(std::move(packed)), owner_(std::move(owner)) {}
  /// A packed copy of a view of host memory.
  [[nodiscard]] static Tensor copy_of(const TensorView& source);

  [[nodiscard]] DType dtype() const noexcept { return view_.dtype; }
  [[nodiscard]] const Shape& shape() const noexcept { return view_.shape; }
  [[nodiscard]] Place place() const noexcept { return view_.place; }
  [[nodiscard]] std::int64_t size() const noexcept { return view_.size(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return view_.bytes(); }
  [[nodiscard]] void* data() const noexcept { return const_cast<void*>(view_.data); }
  [[nodiscard]] const std::shared_ptr<void>& owner() const noexcept { return owner_; }

  /// The elements of a host tensor. Throws InvalidInput for another type, or for a tensor on a card.
  template <class T>
  [[nodiscard]] std::span<T> values() const {
    require_host(dtype_of<T>());
    return {static_cast<T*>(data()), static_cast<std::size_t>(size())};
  }

  [[nodiscard]] const TensorView& view() const noexcept { return view_; }
  operator const TensorView&() const noexcept { return view_; }

 private:
  void require_host(DType wanted) const;

  TensorView view_{.shape = {0}};
  std::shared_ptr<void> owner_;
};

}  // namespace treadle
