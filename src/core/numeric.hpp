// Reading and writing packed host tensors of any element type as doubles. For trials, not for requests.
#pragma once

#include <vector>

#include "treadle/tensor.hpp"

namespace treadle {

[[nodiscard]] bool is_floating(DType dtype) noexcept;

[[nodiscard]] std::vector<double> to_doubles(const TensorView& tensor);
/// Narrow types round toward zero.
[[nodiscard]] Tensor from_doubles(const std::vector<double>& values, DType dtype, Shape shape);
[[nodiscard]] Tensor filled(double value, DType dtype, Shape shape);

/// Quick enough for requests.
[[nodiscard]] bool holds_nan(const TensorView& tensor);
/// The largest finite magnitude.
[[nodiscard]] double magnitude(const TensorView& tensor);
/// The largest difference between elements. Infinite where the shapes differ, or only one side is not a number.
[[nodiscard]] double distance(const TensorView& a, const TensorView& b);
/// The error that rounding explains, as a share of a value. An engine on a card may hide half precision behind float32.
[[nodiscard]] double rounding_tolerance(DType dtype, bool on_card) noexcept;
/// Whether each element is within `tolerance` of its own scale: the tensor's largest value, or less where both the
/// element and most others are far smaller, as scores are beside boxes.
[[nodiscard]] bool within_rounding(const TensorView& got, const TensorView& expected, double tolerance);
[[nodiscard]] bool identical(const TensorView& a, const TensorView& b);

}  // namespace treadle
