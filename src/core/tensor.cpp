#include "treadle/tensor.hpp"

#include <fmt/format.h>

#include <new>

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle {

TensorView view(const void* data, std::size_t count, DType dtype, Shape shape) {
  require_sound(shape, dtype);
  if (static_cast<std::size_t>(volume(shape)) != count) {
    throw InvalidInput(
        fmt::format("the shape {} holds {} elements, but {} were given", to_text(shape), volume(shape), count));
  }
  return {.data = data, .dtype = dtype, .shape = std::move(shape)};
}

Tensor::Tensor(DType dtype, Shape shape) : view_{.dtype = dtype, .shape = std::move(shape)} {
  require_sound(view_.shape, dtype);
  try {
    auto memory = std::make_shared_for_overwrite<std::max_align_t[]>(bytes() / sizeof(std::max_align_t) + 1);
    view_.data = memory.get();
    owner_ = std::move(memory);
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(fmt::format("the host has no room for {} bytes", bytes()), bytes());
  }
}

Tensor Tensor::copy_of(const TensorView& source) {
  if (source.place.on_card()) throw InvalidInput("Tensor::copy_of takes host memory, and this tensor is on a card");
  Tensor copy(source.dtype, source.shape);
  // More than a core's cache holds. Plain stores would first read each line that they fill.
  constexpr std::size_t worth_streaming = 2 << 20;
  if (copy.bytes() >= worth_streaming && is_packed(source)) {
    copy_past_cache(copy.data(), source.data, copy.bytes());
  } else {
    copy_on_host(copy, source);
  }
  return copy;
}

void Tensor::require_host(DType wanted) const {
  if (place().on_card()) throw InvalidInput(fmt::format("the tensor is on cuda:{}; use data()", place().card));
  if (wanted != dtype()) {
    throw InvalidInput(fmt::format("the tensor holds {}, not {}", name_of(dtype()), name_of(wanted)));
  }
}

}  // namespace treadle
