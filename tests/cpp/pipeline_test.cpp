// A map whose items come quickly sends them in bundles, and nobody can tell.
#include "runtime/pipeline.hpp"

#include <cmath>

#include "support.hpp"

namespace treadle::test {
namespace {

struct Bundles : testing::TestWithParam<Backend> {
  static constexpr int count = 700;

  static std::vector<Tensor> single_rows() {
    std::vector<Tensor> items(count);
    std::ranges::generate(items, [first = 0]() mutable { return ramp({1, 4}, first++); });
    return items;
  }

  /// Checks every answer, and returns the positions of the items that failed.
  static std::vector<int> map(const Served& served, const std::vector<Tensor>& items) {
    runtime::Pipeline pipeline(served.model.state(), {}, 1h);
    std::vector<int> failed;
    int next = 0;
    const auto take = [&] {
      try {
        EXPECT_TRUE(answers(pipeline.pop(), served.toy, {items[next]})) << next;
      } catch (const ModelError&) {
        failed.push_back(next);
      }
      ++next;
    };
    for (const Tensor& item : items) {
      pipeline.push(item);
      while (pipeline.is_due()) take();
    }
    while (!pipeline.empty()) take();
    EXPECT_EQ(next, items.size());
    return failed;
  }

  /// Fills a pipeline until it holds some items back.
  static void rush(runtime::Pipeline& pipeline) {
    for (int i = 0; i < 258; ++i) {
      while (!pipeline.empty() && i < 256) std::ignore = pipeline.pop();
      pipeline.push(ramp({1, 4}, i));
    }
  }
};

TEST_P(Bundles, ItemsOfAnyRowsAndLengthsKeepTheirPlacesAndAreCountedOnce) {
  const Served served(GetParam(), "series max=16", {.max_batch = 16});
  std::mt19937 random(static_cast<int>(GetParam()));
  std::vector<Tensor> items;
  std::int64_t rows = 0;
  for (int length = 4; items.size() < count; rows += items.back().shape()[0]) {
    if (random() % 20 == 0) length = 1 + static_cast<int>(random() % 5);
    const auto own_rows = static_cast<std::int64_t>(1 + random() % (random() % 10 == 0 ? 12 : 2));
    items.push_back(ramp({own_rows, length}, static_cast<int>(items.size())));
  }
  EXPECT_TRUE(map(served, items).empty());
  const Stats stats = served.model.stats();
  EXPECT_EQ(stats.requests, count);
  EXPECT_EQ(stats.rows, rows);
  EXPECT_EQ(stats.failures + stats.pending, 0);
}

TEST_P(Bundles, OneItemsNaNReachesNoOther) {
  const Served served(GetParam(), "masked max=16", {.max_batch = 16});
  const std::vector<Tensor> items = single_rows();
  items[400].values<float>().back() = NAN;
  items[count - 1].values<float>().front() = INFINITY;
  EXPECT_TRUE(map(served, items).empty());
  EXPECT_EQ(served.model.stats().requests, count);
}

TEST_P(Bundles, HeldItemsAreRefusedInTheirTurnOnceTheModelIsClosed) {
  const Served served(GetParam(), "affine max=16", {.max_batch = 16});
  runtime::Pipeline pipeline(served.model.state(), {}, 1h);
  rush(pipeline);
  EXPECT_EQ(served.model.stats().pending, 0) << "they were sent";
  served.model.close();
  for (int held = 0; held < 3; ++held) EXPECT_TRUE(fails<Closed>([&] { std::ignore = pipeline.pop(); }));
  EXPECT_TRUE(pipeline.empty());
}

TEST_P(Bundles, ABadItemIsRefusedAtOnceAndThoseHeldStillRun) {
  const Served served(GetParam(), "affine max=16", {.max_batch = 16});
  runtime::Pipeline pipeline(served.model.state(), {}, 1h);
  rush(pipeline);
  EXPECT_TRUE(fails<InvalidInput>([&] { pipeline.push(ramp({1, 5})); }, {"[1, 5]"}));
  for (const int first : {255, 256, 257}) EXPECT_TRUE(answers(pipeline.pop(), served.toy, {ramp({1, 4}, first)}));
  EXPECT_TRUE(pipeline.empty());
}

TEST_P(Bundles, NothingIsHeldWithATimeoutOrWhereBatchesAreNotShared) {
  const auto holds = [](const Served& served, const CallOptions& options) {
    runtime::Pipeline pipeline(served.model.state(), options, 1h);
    rush(pipeline);
    served.model.close();
    return static_cast<bool>(fails<Closed>([&] { std::ignore = pipeline.pop(); }));
  };
  EXPECT_FALSE(holds({GetParam(), "affine max=16", {.max_batch = 16}}, {.timeout = 1h}));
  EXPECT_FALSE(holds({GetParam(), "affine max=16", {.max_batch = 1}}, {}));
  EXPECT_FALSE(holds({GetParam(), "mixing max=16", {.max_batch = 16}}, {}));
}

INSTANTIATE_TEST_SUITE_P(Backends, Bundles,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

TEST(Bundle, OnlyTheItemThatTheModelRefusesFails) {
  const Served served(Backend::function, "lookup max=16", {.max_batch = 16});
  std::vector<Tensor> items;
  for (int i = 0; i < Bundles::count; ++i) {
    std::ranges::fill(items.emplace_back(DType::int64, Shape{1, 4}).values<std::int64_t>(), i == 500 ? 10 : i % 10);
  }
  EXPECT_EQ(Bundles::map(served, items), std::vector{500});
  EXPECT_EQ(served.model.stats().requests, Bundles::count);
  EXPECT_EQ(served.model.stats().failures, 1);
}

}  // namespace
}  // namespace treadle::test
