#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace treadle {

enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  float8_e4m3,
  float8_e5m2,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
};

[[nodiscard]] std::size_t size_of(DType dtype) noexcept;
/// The name that NumPy and PyTorch use, such as "float32".
[[nodiscard]] std::string_view name_of(DType dtype) noexcept;
/// The inverse of `name_of`. Throws InvalidInput for any other name.
[[nodiscard]] DType dtype_named(std::string_view name);

template <class T>
[[nodiscard]] constexpr DType dtype_of() noexcept {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<Plain, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return DType::float64;
  } else {
    static_assert(std::is_integral_v<Plain>, "no DType stands for this C++ type");
    constexpr int narrowest = static_cast<int>(std::is_signed_v<Plain> ? DType::int8 : DType::uint8);
    constexpr int doublings = sizeof(Plain) == 8 ? 3 : sizeof(Plain) / 2;
    return static_cast<DType>(narrowest + doublings);
  }
}

}  // namespace treadle
