// How requests become batches on a card.
#include "support.hpp"

namespace treadle::test {
namespace {

class AnyBatchAxis : public testing::TestWithParam<const char*> {};

TEST_P(AnyBatchAxis, ManyThreadsGetTheirOwnAnswersFromGraphsUnderDefaultSettings) {
  const Plan plan(GetParam());
  const Model model = load(plan.path);
  const int enqueues = plan.probe.enqueues;
  const std::int64_t width = model.inputs()[0].shape[1];
  in_parallel(16, [&](int thread) {
    for (int call = 0; call < 25; ++call)
      EXPECT_TRUE(serves(model, plan.toy, {ramp({1, width}, thread * 1000 + call)}));
  });
  const Stats stats = model.stats();
  EXPECT_EQ(stats.requests, 400);
  EXPECT_EQ(stats.graph_hits, stats.batches) << model;
  EXPECT_EQ(plan.probe.enqueues, enqueues);
  model.close();
  EXPECT_EQ(plan.probe.live_contexts + plan.probe.live_engines, 0);
}

INSTANTIATE_TEST_SUITE_P(Plans, AnyBatchAxis,
                         testing::Values("affine max=1", "affine max=16", "affine min=8 max=8", "affine min=2 max=6",
                                         "affine max=2 width=16384", "affine max=4 alias=1"));

}  // namespace
}  // namespace treadle::test
