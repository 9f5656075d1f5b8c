// Shapes, strides and copies on the host.
#include "core/layout.hpp"
#include "core/host_copy.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Layout, PackedStridesAreRowMajor) {
  EXPECT_EQ(strides_of({.dtype = DType::int16, .shape = {2, 3, 4}}), (Shape{24, 8, 2}));
}

TEST(Layout, TheStrideOfAnAxisOfOneDoesNotMatter) {
  EXPECT_TRUE(is_packed({.shape = {1, 3}, .strides = {999, 4}}));
  EXPECT_FALSE(is_packed({.shape = {2, 3}, .strides = {999, 4}}));
}

TEST(Layout, ACopyTakesTheFewestLoops) {
  const Tensor whole = ramp({2, 3, 4, 5});
  EXPECT_TRUE(plan_copy(whole, whole).extents.empty());
  const CopyLoops loops = plan_copy({.shape = {2, 3, 2, 5}}, slice(whole, 2, 1, 2));
  EXPECT_EQ(loops.extents, Shape{6});
  EXPECT_EQ(loops.run, 2 * 5 * sizeof(float));
}

TEST(Layout, AnyStridesCopyToWhatIndexingGives) {
  std::mt19937 random(1);
  const Tensor source = ramp({4001}, -2000);
  for (int round = 0; round < 200; ++round) {
    TensorView given{source.values<float>().data() + 2000};
    for (auto rank = random() % 5; rank > 0; --rank) {
      given.shape.push_back(random() % 5);
      given.strides.push_back(4 * (static_cast<std::int64_t>(random() % 9) - 4));
    }
    const Tensor copy = Tensor::copy_of(given);
    for (std::int64_t i = 0; i < copy.size(); ++i) {
      std::int64_t offset = 0;
      for (std::int64_t axis = std::ssize(given.shape) - 1, rest = i; axis >= 0; rest /= given.shape[axis--]) {
        offset += rest % given.shape[axis] * given.strides[axis] / 4;
      }
      ASSERT_EQ(copy.values<float>()[i], offset) << "round " << round;
    }
  }
}

TEST(Layout, StreamingCopiesAreExactAtAnyAlignmentAndLength) {
  std::vector<char> from(5000);
  std::ranges::iota(from, 1);
  for (const std::size_t offset : {0, 1, 15, 33}) {
    for (const std::size_t bytes : {0, 1, 63, 64, 65, 4099}) {
      std::vector<char> to(from.size());
      std::vector<char> expected(from.size());
      copy_past_cache(&to[offset], &from[3], bytes);
      std::memcpy(&expected[offset], &from[3], bytes);
      EXPECT_EQ(to, expected);
    }
  }
}

TEST(Layout, EveryTensorOfABlockHasAnAlignedAddressOfItsOwn) {
  std::vector<TensorView> views{{.shape = {0}}, {.shape = {65}}, {.shape = {}}};
  std::vector<char> block(block_size(views));
  lay_out(views, block.data(), {});
  EXPECT_EQ(block.size(), 1024);
  EXPECT_EQ(views[1].data, &block[256]);
  EXPECT_EQ(views[2].data, &block[768]);
}

TEST(Layout, ImpossibleShapesAreRefused) {
  EXPECT_TRUE(fails<InvalidInput>([] { Tensor(DType::uint8, {2, -1}); }, {"negative"}));
  EXPECT_TRUE(fails<InvalidInput>([] { Tensor(DType::uint8, {1LL << 40, 1LL << 40}); }, {"too large"}));
  EXPECT_TRUE(fails<InvalidInput>([] { std::ignore = view(std::vector<float>(5), {2, 3}); }, {"holds 6", "5 were"}));
}

TEST(Layout, ATensorIsReadOnlyAsItsOwnType) {
  EXPECT_TRUE(fails<InvalidInput>([] { std::ignore = ramp({2}).values<std::int32_t>(); }, {"float32", "int32"}));
}

TEST(Shapes, BehaveAsVectorsDoAtAnyRank) {
  std::mt19937 random(0);
  Shape shape;
  std::vector<std::int64_t> vector;
  for (int step = 0; step < 5000; ++step) {
    const std::pair before{shape, vector};
    const auto axis = static_cast<std::ptrdiff_t>(random() % (vector.size() + 1));
    const auto count = static_cast<std::ptrdiff_t>(random() % (vector.size() - axis + 1));
    const auto change = [&, kind = random() % 9](auto& values) {
      const auto place = values.cbegin() + axis;
      if (kind == 0) values.insert(place, step);
      if (kind == 1) values.insert(place, {step, -step});
      if (kind == 2) values.erase(place, place + count);
      if (kind == 3 && count > 0) values.erase(place);
      if (kind == 4) values.resize(step % 9, step);
      if (kind == 5 && count > 0) values.pop_back();
      if (kind == 6) values.assign(before.second.begin() + axis, before.second.end());
      if (kind == 8) values.insert(place, 2, step);
      if (kind == 7) values.at(axis) = values.emplace_back(step) + 1;
    };
    change(shape);
    change(vector);
    ASSERT_TRUE(std::equal(shape.rbegin(), shape.rend(), vector.rbegin(), vector.rend()));
    ASSERT_TRUE(std::ranges::equal(before.first, before.second));
    ASSERT_EQ(shape <=> before.first, vector <=> before.second);
    ASSERT_EQ(shape, vector);
  }
}

}  // namespace
}  // namespace treadle::test
