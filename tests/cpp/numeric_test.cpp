// Element types, and comparing tensors.
#include <cmath>

#include "core/numeric.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Numeric, EveryTypeIsFoundByItsName) {
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    EXPECT_EQ(dtype_named(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  }
  EXPECT_TRUE(fails<InvalidInput>([] { std::ignore = dtype_named("complex64"); }, {"complex64"}));
  EXPECT_EQ(dtype_of<std::uint32_t>(), DType::uint32);
  EXPECT_EQ(dtype_of<const std::int8_t>(), DType::int8);
}

TEST(Numeric, NarrowFloatsHaveTheirStandardValues) {
  const auto value_of = [](std::uint16_t bits, DType dtype) { return to_doubles({&bits, dtype}).front(); };
  EXPECT_EQ(value_of(0x7BFF, DType::float16), 65504);
  EXPECT_EQ(value_of(0x8001, DType::float16), -0x1p-24);
  EXPECT_EQ(value_of(0x7C00, DType::float16), INFINITY);
  EXPECT_EQ(value_of(0x3FC0, DType::bfloat16), 1.5);
  EXPECT_EQ(value_of(0x7E, DType::float8_e4m3), 448);
  EXPECT_TRUE(std::isnan(value_of(0x7F, DType::float8_e4m3)));
  EXPECT_EQ(value_of(0x7B, DType::float8_e5m2), 57344);
}

TEST(Numeric, EveryNarrowFloatSurvivesARoundTrip) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float8_e4m3, DType::float8_e5m2}) {
    for (std::uint32_t bits = 0; bits < 1U << (8 * size_of(dtype)); bits += size_of(dtype) == 1 ? 1 : 7) {
      const TensorView element{&bits, dtype};
      const std::vector<double> value = to_doubles(element);
      ASSERT_TRUE(std::isnan(value[0]) || identical(from_doubles(value, dtype, {}), element)) << bits;
    }
  }
}

TEST(Numeric, DistanceIsInfiniteWhereShapesOrNotANumbersDiffer) {
  const auto of = [](const std::vector<double>& values) {
    return from_doubles(values, DType::float32, {std::ssize(values)});
  };
  EXPECT_EQ(distance(of({1, NAN, INFINITY}), of({4, NAN, INFINITY})), 3);
  EXPECT_EQ(distance(of({1, NAN}), of({1, 2})), INFINITY);
  EXPECT_EQ(distance(of({1}), of({1, 1})), INFINITY);
  EXPECT_EQ(magnitude(of({-5, INFINITY, NAN, 2})), 5);
}

TEST(Numeric, NaNIsFoundInEveryCodeOfEveryNarrowFloatAndAnywhereInAWideOne) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float8_e4m3, DType::float8_e5m2}) {
    for (unsigned code = 0; code < 1U << 8 * size_of(dtype); ++code) {
      const TensorView element{.data = &code, .dtype = dtype};
      ASSERT_EQ(holds_nan(element), std::isnan(to_doubles(element)[0])) << name_of(dtype) << " " << code;
    }
  }
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (std::size_t at = 0; at < 37; ++at) {
      std::vector<double> values(37, -INFINITY);
      EXPECT_FALSE(holds_nan(from_doubles(values, dtype, {37})));
      values[at] = at % 2 == 0 ? NAN : -NAN;
      EXPECT_TRUE(holds_nan(from_doubles(values, dtype, {37})));
    }
  }
}

}  // namespace
}  // namespace treadle::test
