#include "core/layout.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <numeric>

#include "treadle/errors.hpp"

namespace treadle {
namespace {

std::size_t aligned_total(const auto& tensors) noexcept {
  std::size_t total = 0;
  for (const auto& tensor : tensors) total += aligned(tensor.bytes());
  return total;
}

}  // namespace

std::string to_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string size_text(std::size_t bytes) {
  if (bytes < (1U << 10)) return fmt::format("{} bytes", bytes);
  if (bytes < (1U << 20)) return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / (1U << 10));
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1U << 20));
}

std::int64_t volume(std::span<const std::int64_t> shape) noexcept {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

void require_sound(const Shape& shape, DType dtype) {
  constexpr double most_bytes = 0x1p48;
  auto bytes = static_cast<double>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw InvalidInput(fmt::format("the shape {} has a negative extent", to_text(shape)));
    if (extent > 0) bytes *= static_cast<double>(extent);
  }
  if (bytes > most_bytes) throw InvalidInput(fmt::format("the shape {} is too large for any memory", to_text(shape)));
}

Shape strides_of(const TensorView& view) {
  if (!view.strides.empty()) return view.strides;
  Shape strides(view.shape.size());
  auto stride = static_cast<std::int64_t>(size_of(view.dtype));
  for (std::size_t axis = strides.size(); axis-- > 0; stride *= view.shape[axis]) strides[axis] = stride;
  return strides;
}

bool is_packed(const TensorView& view) noexcept {
  auto stride = static_cast<std::int64_t>(size_of(view.dtype));
  for (std::size_t axis = view.strides.size(); axis-- > 0; stride *= view.shape[axis]) {
    if (view.shape[axis] != 1 && view.strides[axis] != stride) return false;
  }
  return true;
}

TensorView slice(const TensorView& view, int axis, std::int64_t start, std::int64_t count) {
  TensorView part = corner(view, view.shape);
  part.data = static_cast<const std::byte*>(view.data) + start * part.strides[axis];
  part.shape[axis] = count;
  return part;
}

TensorView corner(const TensorView& view, const Shape& shape) {
  return {view.data, view.dtype, shape, strides_of(view), view.place};
}

CopyLoops plan_copy(const TensorView& to, const TensorView& from) {
  const Shape to_strides = strides_of(to);
  const Shape from_strides = strides_of(from);
  auto run = static_cast<std::int64_t>(size_of(from.dtype));
  std::size_t outer = from.shape.size();
  for (; outer > 0; --outer) {
    const std::size_t axis = outer - 1;
    if (from.shape[axis] != 1 && (to_strides[axis] != run || from_strides[axis] != run)) break;
    run *= from.shape[axis];
  }
  CopyLoops loops{.run = static_cast<std::size_t>(run)};
  for (std::size_t axis = 0; axis < outer; ++axis) {
    const std::int64_t extent = from.shape[axis];
    if (extent == 1) continue;
    if (!loops.extents.empty() && loops.to_strides.back() == to_strides[axis] * extent &&
        loops.from_strides.back() == from_strides[axis] * extent) {
      loops.extents.back() *= extent;
      loops.to_strides.back() = to_strides[axis];
      loops.from_strides.back() = from_strides[axis];
    } else {
      loops.extents.push_back(extent);
      loops.to_strides.push_back(to_strides[axis]);
      loops.from_strides.push_back(from_strides[axis]);
    }
  }
  return loops;
}

std::size_t block_size(std::span<const TensorView> views) noexcept { return aligned_total(views); }
std::size_t block_size(std::span<const Tensor> tensors) noexcept { return aligned_total(tensors); }

void lay_out(std::span<TensorView> views, void* block, Place place) noexcept {
  auto* next = static_cast<std::byte*>(block);
  for (TensorView& view : views) {
    view.data = next;
    view.strides.clear();
    view.place = place;
    next += aligned(view.bytes());
  }
}

}  // namespace treadle
