// Compiled by nvcc too.
#pragma once

#include <cstdint>

#include "core/portable.hpp"
#include "treadle/dtype.hpp"

namespace treadle {

/// Finds NaN among the elements that fill a word, without a branch. The default finds none. A plain value.
struct NanTest {
  /// All bits but the signs.
  std::uint64_t magnitudes = 0;
  /// What the largest magnitude that is no NaN lacks of all ones. Added to a larger one, it carries into the sign.
  std::uint64_t headroom = 0;

  /// Not zero if there is one. A word of fewer elements is filled with zeros.
  TREADLE_PORTABLE std::uint64_t operator()(std::uint64_t word) const {
    return ((word & magnitudes) + headroom) & ~magnitudes;
  }
};

TREADLE_PORTABLE NanTest nan_test(DType dtype) {
  switch (dtype) {
    case DType::float64:
      return {0x7FFFFFFFFFFFFFFF, 0x000FFFFFFFFFFFFF};
    case DType::float32:
      return {0x7FFFFFFF7FFFFFFF, 0x007FFFFF007FFFFF};
    case DType::float16:
      return {0x7FFF7FFF7FFF7FFF, 0x03FF03FF03FF03FF};
    case DType::bfloat16:
      return {0x7FFF7FFF7FFF7FFF, 0x007F007F007F007F};
    case DType::float8_e4m3:
      return {0x7F7F7F7F7F7F7F7F, 0x0101010101010101};
    case DType::float8_e5m2:
      return {0x7F7F7F7F7F7F7F7F, 0x0303030303030303};
    default:
      return {};
  }
}

}  // namespace treadle
