// For arithmetic that the host and the kernels share. Compiled by nvcc too, and on both without fused multiply-add.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portable.hpp"

namespace treadle::vision {

template <class To, class From>
TREADLE_PORTABLE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

/// `low` for what is not a number.
TREADLE_PORTABLE float clamped(float value, float low, float high) {
  return value > low ? (value < high ? value : high) : low;
}

TREADLE_PORTABLE float from_half(std::uint16_t half) {
  const std::uint32_t shifted = (half & 0x7FFFU) << 13;
  const float size =
      (half & 0x7C00U) == 0x7C00U ? bits_as<float>(shifted | 0x7F800000U) : bits_as<float>(shifted) * 0x1p112F;
  return (half & 0x8000U) != 0 ? -size : size;
}

/// To the nearest, and no larger than the largest finite one.
TREADLE_PORTABLE std::uint16_t to_half(float value) {
  const auto bits = bits_as<std::uint32_t>(clamped(fabsf(value), 0, 65504) * 0x1p-112F);
  return static_cast<std::uint16_t>(((bits + 0xFFFU + ((bits >> 13) & 1U)) >> 13) | (value < 0 ? 0x8000U : 0U));
}

}  // namespace treadle::vision
