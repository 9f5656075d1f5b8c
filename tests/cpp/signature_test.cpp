// What a request must be, and what it is told otherwise.
#include "core/signature.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

const std::vector<TensorSpec> two_inputs{{"a", DType::float32, {-1, 3}}, {"b", DType::float32, {2}}};

AssertionResult is_refused(Inputs inputs, std::initializer_list<std::string_view> phrases) {
  const Signature signature = Signature::of(two_inputs, {}, {{"a", {.min = {2, 3}, .max = {5, 3}}}});
  return fails<InvalidInput>([&] { signature.check_ranges(arrange(two_inputs, inputs)); }, phrases);
}

TEST(Signature, NamedInputsArePutInTheModelsOrder) {
  const Tensor a = ramp({2, 3});
  const Tensor b = ramp({2});
  EXPECT_EQ(arrange(two_inputs, {{"b", b}, {"a", a}})[0].data, a.data());
}

TEST(Signature, WrongNamesAndCountsSayWhatTheModelTakes) {
  const Tensor a = ramp({2, 3});
  EXPECT_TRUE(is_refused(a, {"takes 2 inputs", "'a', 'b'", "got 1"}));
  EXPECT_TRUE(is_refused({{"a", a}, {"c", a}}, {"no input 'c'", "'a', 'b'"}));
  EXPECT_TRUE(is_refused({{"a", a}, {"a", a}}, {"'a'", "twice"}));
  EXPECT_TRUE(is_refused({{"a", a}}, {"'b'", "missing"}));
}

TEST(Signature, WrongShapesNameTheInputTheAxisAndTheRange) {
  const Tensor b = ramp({2});
  EXPECT_TRUE(is_refused({ramp({1, 3}), b}, {"'a'", "axis 0 is 1", "2 to 5"}));
  EXPECT_TRUE(is_refused({ramp({6, 3}), b}, {"'a'", "axis 0 is 6", "2 to 5"}));
  EXPECT_TRUE(is_refused({ramp({2, 4}), b}, {"'a'", "axis 1 is 4", "takes 3"}));
  EXPECT_TRUE(is_refused({ramp({6}), b}, {"'a'", "rank 1", "rank 2"}));
}

TEST(Signature, UnsoundViewsAreRefused) {
  const Tensor b = ramp({2});
  EXPECT_TRUE(is_refused({TensorView{.shape = {2, 3}}, b}, {"'a'", "no data"}));
  EXPECT_TRUE(is_refused({TensorView{.data = b.data(), .shape = {2, 3}, .strides = {4}}, b}, {"1 strides for 2 axes"}));
  EXPECT_TRUE(is_refused({TensorView{.data = b.data(), .shape = {-1, 3}}, b}, {"negative"}));
}

TEST(Signature, ARangeMustLieWithinItsInput) {
  for (const ShapeRange& range :
       {ShapeRange{{1, 3}, {}, {2, 4}}, {{3, 3}, {}, {2, 3}}, {{1}, {}, {2}}, {{1, 3}, {9, 3}, {2, 3}}}) {
    EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = Signature::of(two_inputs, {}, {{"a", range}}); }, {"'a'"}));
  }
}

}  // namespace
}  // namespace treadle::test
