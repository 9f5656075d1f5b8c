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

std::vector<std::vector<Tensor>> single_rows(int count) {
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < count; ++i) requests.push_back({ramp({1, 4}, 10 * i)});
  return requests;
}

TEST(PlanBatching, APlanFixedAtOneRowRunsOnSeveralLanesAtOnce) {
  const Plan plan("affine max=1");
  const Model model = plan.load({.lanes = 4});
  Shut runs(plan.probe.runs_gate);
  for (int i = 0; i < 4; ++i) std::ignore = model.submit(ramp({1, 4}));
  EXPECT_TRUE(runs.holds(4)) << model;
}

TEST(PlanBatching, APlanFixedAtEightRowsIsFilledFromSeveralCallers) {
  for (const bool graphs : {true, false}) {
    const Plan plan("affine min=8 max=8");
    const Model model = plan.load({.graphs = graphs, .lanes = 1});
    expect_answers_after_queueing(model, plan, single_rows(34));
    EXPECT_LE(model.stats().batches, 2 + 32 / 8 + 1) << model;
    EXPECT_TRUE(serves(model, plan.toy, {ramp({3, 4})}));
    EXPECT_TRUE(serves(model, plan.toy, {ramp({21, 4})}));
  }
}

TEST(PlanBatching, AFixedBatchWhoseRowsMixTakesOnlyWholeBatches) {
  const Plan plan("mixing min=8 max=8");
  const Model model = plan.load();
  EXPECT_TRUE(serves(model, plan.toy, {ramp({8, 4})}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({1, 4})); }, {"'x'", "axis 0", "takes 8"}));
}

TEST(PlanBatching, ARequestLargerThanTheLargestBatchIsSplitAndJoined) {
  const Plan plan("recurrent max=4");
  const Model model = plan.load();
  EXPECT_TRUE(serves(model, plan.toy, {ramp({11, 4}), ramp({2, 11, 4}, 100)}));
  EXPECT_EQ(model.stats().requests, 3);
}

TEST(PlanBatching, ASplitRequestFitsThroughAQueueShorterThanItsParts) {
  const Plan plan("affine max=2");
  EXPECT_TRUE(serves(plan.load({.max_queue = 2}), plan.toy, {ramp({41, 4})}));
}

TEST(PlanBatching, APartThatFailsFailsItsWholeRequestAndNoOther) {
  const Plan plan("lookup max=2");
  const Model model = plan.load();
  std::vector<std::int64_t> ids(9 * 4, 3);
  EXPECT_TRUE(serves(model, plan.toy, {view(ids, {9, 4})}));
  ids[17] = 99;
  EXPECT_TRUE(fails<ModelError>([&] { model(view(ids, {9, 4})); }, {"out of bounds"}));
  ids[17] = 9;
  EXPECT_TRUE(serves(model, plan.toy, {view(ids, {9, 4})}));
}

TEST(PlanBatching, InterleavedShapesAreEachBatched) {
  const Plan plan("series");
  const Model model = plan.load({.lanes = 1});
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 24; ++i) requests.push_back({ramp({1, 5 + i % 3}, 10 * i)});
  expect_answers_after_queueing(model, plan, requests);
  EXPECT_LE(model.stats().batches, 8) << model;
}

TEST(PlanBatching, LargeTensorsGoByCopyEngineUnderLoad) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=2 width=16384");
  const Model model = plan.load(on(card));
  const int uploads = card.uploads();
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 12; ++i) requests.push_back({ramp({1, 16384}, i)});
  expect_answers_after_queueing(model, plan, requests);
  EXPECT_GT(card.uploads(), uploads);
  EXPECT_GT(card.downloads(), 0);
}

TEST(PlanBatching, StreamedRequestsGetLargeResultsThatOutliveTheModel) {
  const Plan plan("affine max=2 width=600000");
  const Model model = plan.load();
  std::vector<Future> futures;
  for (int i = 0; i < 6; ++i) futures.push_back(model.submit(ramp({1 + i % 3, 600000}, i), {.streaming = true}));
  model.close();
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(answers(futures[i].get(), plan.toy, {ramp({1 + i % 3, 600000}, i)}));
}

TEST(PlanBatching, TheBackOfALongQueueGoesByCopyEngineInItsTurn) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=2 width=16384");
  const Model model = plan.load(on(card, {.memory_limit = 20 << 20}));
  const int uploads = card.uploads();
  constexpr int count = 240;
  std::vector<Future> futures;
  Shut runs(plan.probe.runs_gate);
  for (int i = 0; i < count; ++i) futures.push_back(model.submit(ramp({1, 16384}, i)));
  EXPECT_LT(card.uploads() - uploads, 170);
  EXPECT_TRUE(futures[count - 2].cancel());
  const Future urgent = model.submit(ramp({1, 16384}, count), {.priority = 1});
  runs.open();
  EXPECT_TRUE(answers(urgent.get(), plan.toy, {ramp({1, 16384}, count)}));
  for (int i = 0; i < count; ++i) {
    if (i != count - 2) {
      EXPECT_TRUE(answers(futures[i].get(), plan.toy, {ramp({1, 16384}, i)}));
    }
  }
  EXPECT_GT(card.uploads() - uploads, count - 10);
}

TEST(PlanBatching, LargeTensorsDoWithoutTheCopyEngineOnAFullCard) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=2 width=65536");
  const Model model = plan.load(on(card));
  card.set_capacity(card.used(device::Memory::card));
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 60; ++i) requests.push_back({ramp({1, 65536}, i)});
  const int uploads = card.uploads();
  expect_answers_after_queueing(model, plan, requests);
  EXPECT_LT(card.uploads() - uploads, 50);
}

TEST(PlanBatching, BatchingCanBeTurnedOff) {
  const Plan plan("affine");
  const Model model = plan.load({.batch = false});
  expect_answers_after_queueing(model, plan, single_rows(20));
  EXPECT_EQ(model.stats().batches, 20);
}

TEST(PlanBatching, OneCallersNaNOrInfinityReachesNoOther) {
  for (const Backend backend : {Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs}) {
    for (const int width : {4, 8200}) {
      const Served served(backend, "masked min=4 max=4 width=" + std::to_string(width), {.lanes = 1});
      std::vector<std::vector<Tensor>> requests;
      for (int i = 0; i < 13; ++i) requests.push_back({ramp({1, width}, i)});
      requests[6][0].values<float>().back() = NAN;
      requests[10][0].values<float>().front() = INFINITY;
      expect_answers_after_queueing(served.model, served, requests);
      EXPECT_GT(served.model.stats().rows, served.model.stats().batches) << "no batch was shared\n" << served.model;
      EXPECT_EQ(served.model.stats().requests, requests.size());
    }
  }
}

}  // namespace
}  // namespace treadle::test
