#include "core/numeric.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/host_copy.hpp"

#include "core/nan_test.hpp"

namespace treadle {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// A float of 8 or 16 bits. C++ has no type for the former.
template <class Bits, int ExponentBits, int MantissaBits, bool HasInfinity = true>
class NarrowFloat {
 public:
  NarrowFloat() = default;

  explicit NarrowFloat(double value) {
    const double size = std::abs(value);
    unsigned code = sign - 1;
    if (std::isinf(size) && HasInfinity) code = top << MantissaBits;
    if (std::isfinite(size)) {
      const int exponent = std::max(std::ilogb(size), 1 - bias);
      const double exact = std::ldexp(exponent + bias - 1, MantissaBits) + std::ldexp(size, MantissaBits - exponent);
      code = static_cast<unsigned>(std::min<double>(exact, HasInfinity ? (top << MantissaBits) - 1 : sign - 2));
    }
    bits_ = static_cast<Bits>(code | (std::signbit(value) ? sign : 0));
  }

  explicit operator double() const {
    const unsigned code = bits_ & (sign - 1);
    const int exponent = static_cast<int>(code >> MantissaBits);
    const unsigned mantissa = code % (1U << MantissaBits);
    if (HasInfinity ? code > top << MantissaBits : code == sign - 1) return std::nan("");
    double size =
        std::ldexp(mantissa + (exponent > 0 ? 1U << MantissaBits : 0), std::max(exponent, 1) - bias - MantissaBits);
    if (HasInfinity && exponent == top) size = infinity;
    return (bits_ & sign) != 0 ? -size : size;
  }

 private:
  static constexpr unsigned sign = 1U << (ExponentBits + MantissaBits);
  static constexpr unsigned top = (1U << ExponentBits) - 1;
  static constexpr int bias = top / 2;

  Bits bits_ = 0;
};

// Calls `visit` with a value of the C++ type that stands for `dtype`.
template <class Visit>
void with_element(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32:
      return visit(float{});
    case DType::float16:
      return visit(NarrowFloat<std::uint16_t, 5, 10>{});
    case DType::bfloat16:
      return visit(NarrowFloat<std::uint16_t, 8, 7>{});
    case DType::float64:
      return visit(double{});
    case DType::float8_e4m3:
      return visit(NarrowFloat<std::uint8_t, 4, 3, false>{});
    case DType::float8_e5m2:
      return visit(NarrowFloat<std::uint8_t, 5, 2>{});
    case DType::int8:
      return visit(std::int8_t{});
    case DType::int16:
      return visit(std::int16_t{});
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    case DType::uint8:
    case DType::boolean:
      return visit(std::uint8_t{});
    case DType::uint16:
      return visit(std::uint16_t{});
    case DType::uint32:
      return visit(std::uint32_t{});
    case DType::uint64:
      return visit(std::uint64_t{});
  }
}

}  // namespace

bool is_floating(DType dtype) noexcept { return dtype <= DType::float8_e5m2; }

std::vector<double> to_doubles(const TensorView& tensor) {
  std::vector<double> values(tensor.size());
  with_element(tensor.dtype, [&]<class T>(T) {
    const auto* elements = static_cast<const T*>(tensor.data);
    std::transform(elements, elements + values.size(), values.begin(), [](T x) { return static_cast<double>(x); });
  });
  return values;
}

Tensor from_doubles(const std::vector<double>& values, DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  with_element(dtype, [&]<class T>(T) {
    std::ranges::transform(values, static_cast<T*>(tensor.data()), [](double x) { return static_cast<T>(x); });
  });
  return tensor;
}

Tensor filled(double value, DType dtype, Shape shape) {
  const Tensor element = from_doubles({value}, dtype, {});
  const std::size_t rank = shape.size();
  return Tensor::copy_of(
      {.data = element.data(), .dtype = dtype, .shape = std::move(shape), .strides = Shape(rank, 0)});
}

// With no early exit, so that it is vectorised.
bool holds_nan(const TensorView& tensor) {
  if (!is_floating(tensor.dtype) || tensor.size() == 0) return false;
  const NanTest finds_nan = nan_test(tensor.dtype);
  const auto* bytes = static_cast<const char*>(tensor.data);
  const auto word_at = [&](std::size_t start, std::size_t length) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes + start, length);
    return word;
  };
  constexpr std::size_t whole = sizeof(std::uint64_t);
  const std::size_t words = tensor.bytes() / whole;
  std::uint64_t found = finds_nan(word_at(words * whole, tensor.bytes() % whole));
  for (std::size_t i = 0; i < words; ++i) found |= finds_nan(word_at(i * whole, whole));
  return found != 0;
}

double magnitude(const TensorView& tensor) {
  double largest = 0;
  for (const double value : to_doubles(tensor)) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

double distance(const TensorView& a, const TensorView& b) {
  if (a.shape != b.shape) return infinity;
  if (identical(a, b)) return 0;
  const std::vector<double> left = to_doubles(a);
  const std::vector<double> right = to_doubles(b);
  double largest = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (std::isnan(left[i]) != std::isnan(right[i])) return infinity;
    if (left[i] != right[i] && !std::isnan(left[i])) largest = std::max(largest, std::abs(left[i] - right[i]));
  }
  return largest;
}

double rounding_tolerance(DType dtype, bool on_card) noexcept {
  if (!is_floating(dtype)) return 0;
  if (dtype == DType::float32 || dtype == DType::float64) return on_card ? 0.02 : 0.001;
  return dtype == DType::float16 ? 0.02 : 0.05;
}

bool within_rounding(const TensorView& got, const TensorView& expected, double tolerance) {
  const double largest = magnitude(expected);
  const double worst = distance(got, expected);
  if (worst == 0 || worst > tolerance * largest) return worst == 0;
  const std::vector<double> left = to_doubles(got);
  const std::vector<double> right = to_doubles(expected);
  std::vector<double> sizes{0};
  for (const double value : right) {
    if (value != 0 && std::isfinite(value)) sizes.push_back(std::abs(value));
  }
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, middle);
  const double usual = std::max(8 * *middle, largest / 1000);
  return std::ranges::equal(
      left, right, [&](double a, double b) { return !(std::abs(a - b) > tolerance * (4 * std::abs(b) + usual)); });
}

bool identical(const TensorView& a, const TensorView& b) {
  return a.dtype == b.dtype && a.shape == b.shape && (a.size() == 0 || std::memcmp(a.data, b.data, a.bytes()) == 0);
}

}  // namespace treadle
