// Capturing, and doing without.
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Graphs, NothingIsCapturedOnceTheModelIsLoaded) {
  SimulatedCard& card = fresh_card();
  const Plan plan("series");
  const Model model = plan.load(on(card));
  const int captures = card.captures();
  for (int call = 0; call < 200; ++call) ASSERT_TRUE(serves(model, plan.toy, {ramp({1, 1 + call % 5})}));
  EXPECT_GT(captures, 0);
  EXPECT_EQ(card.captures(), captures);
}

TEST(Graphs, NothingIsCapturedWhenTheyAreOff) {
  SimulatedCard& card = fresh_card();
  const Model model = Plan("affine").load(on(card, {.graphs = false}));
  model.warm_up({{1, 4}});
  EXPECT_EQ(card.captures(), 0);
  EXPECT_TRUE(mentions(model.describe(), {"off, as asked"}));
}

TEST(Graphs, ASpoiledCaptureIsTriedAgain) {
  SimulatedCard& card = fresh_card();
  card.spoil_captures(2);
  const Plan plan("affine max=2");
  const Model model = plan.load(on(card));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
  EXPECT_EQ(model.stats().graph_hits, 1) << model;
}

TEST(Graphs, CapturesThatAreAlwaysSpoiledAreDoneWithoutUntilAWarmUpSucceeds) {
  SimulatedCard& card = fresh_card();
  card.spoil_captures(1000);
  const Plan plan("affine max=2");
  const Model model = plan.load(on(card));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
  EXPECT_EQ(model.stats().graph_hits, 0);
  EXPECT_TRUE(mentions(model.describe(), {"runs without"}));
  card.spoil_captures(0);
  model.warm_up({{1, 4}});
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
  EXPECT_EQ(model.stats().graph_hits, 1);
  EXPECT_FALSE(mentions(model.describe(), {"runs without"})) << model;
}

TEST(Graphs, RequestsThatGotNaNDuringAWarmUpAreRunAgainAfterIt) {
  const Plan plan("series");
  const Model model = treadle::load(plan.path);
  const Tensor x = ramp({1, 4});
  x.values<float>().front() = NAN;
  std::atomic<bool> warm{false};
  in_parallel(3, [&](int thread) {
    if (thread == 0) {
      for (int length = 5; length < 11; ++length) model.warm_up({{1, length}});
      warm = true;
    }
    while (!warm) {
      std::vector<Future> futures;
      while (futures.size() < 32) futures.push_back(model.submit(x));
      for (const Future& future : futures) EXPECT_TRUE(answers(future.get(), plan.toy, {x}));
    }
  });
}

TEST(Graphs, AModelThatSynchronisesFallsBackSaysSoAndStaysRight) {
  const Plan plan("affine sync=1");
  const Model model = plan.load();
  in_parallel(8, [&](int thread) { EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4}, thread)})); });
  EXPECT_EQ(model.stats().graph_hits, 0);
  EXPECT_TRUE(mentions(model.describe(), {"runs without", "capturing"}));
}

TEST(Graphs, AGraphThatIgnoresNewInputIsFoundOutAndDropped) {
  const Plan plan("affine max=1 stale=1");
  const Model model = plan.load();
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4}, call)}));
  EXPECT_TRUE(mentions(model.describe(), {"did not give the answers of a plain run"}));
}

struct OnRtx : testing::Test {
  void SetUp() override { StrictTensorRT::get()->rtx = true; }
  void TearDown() override { StrictTensorRT::get()->rtx = false; }
};

TEST_F(OnRtx, ALaneHasOneContextForAllItsSizesAndBuckets) {
  const Plan plan("series");
  const Model model = plan.load({.pad = {{"x", 0}}});
  EXPECT_EQ(plan.probe.live_contexts, 2) << model;
  for (int length = 1; length <= 32; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1 + length % 3, length})}));
  EXPECT_EQ(model.stats().graph_hits, 32);
}

TEST_F(OnRtx, AShapeThatKeepsComingGetsAContextThatSpecialises) {
  const Plan plan("series");
  const Model model = plan.load({.graphs = false});
  for (int length = 1; length <= 32; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
  EXPECT_EQ(plan.probe.live_contexts, 1);
  for (int call = 0; call < 40; ++call) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 5}, call)}));
  EXPECT_EQ(plan.probe.live_contexts, 2);
}

TEST_F(OnRtx, KernelsAreKeptInStrictOrderOnHopperAndOnlyThere) {
  for (const bool is_hopper : {true, false}) {
    SimulatedCard& card = fresh_card();
    if (is_hopper) card.play_hopper();
    const Plan plan("series");
    const Model model = plan.load(on(card));
    EXPECT_EQ(static_cast<bool>(mentions(model.describe(), {"strict order"})), is_hopper);
    EXPECT_GT(card.captures(), 0);
    EXPECT_EQ(card.strict_captures(), is_hopper ? card.captures() : 0);

    plan.probe.enqueues = plan.probe.profiled_enqueues = 0;
    for (int call = 0; call < 40; ++call) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 5}, call)}));
    EXPECT_GE(plan.probe.enqueues, 40);
    EXPECT_EQ(plan.probe.profiled_enqueues, is_hopper ? plan.probe.enqueues.load() : 0);
  }
}

TEST_F(OnRtx, LanesTakeTurnsAtNewShapes) {
  const Plan plan("series");
  const Model model = plan.load({.batch = false, .graphs = false});
  in_parallel(4, [&](int thread) {
    for (int length = 1; length <= 32; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length}, thread)}));
  });
}

TEST_F(OnRtx, GraphsShareContextsWithGeneralKernelsWhereSpecialisedOnesAnswerOtherwise) {
  // From the shape that the load captures, and from one that comes later.
  for (const auto& [from, contexts] : {std::pair{1, 2}, std::pair{8, 4}}) {
    const Plan plan("series max=1 drifts=" + std::to_string(from));
    const Model model = plan.load();
    for (int length = 5; length <= 12; ++length) model.warm_up({{1, length}});
    EXPECT_EQ(plan.probe.live_contexts, contexts) << model;
    for (int length = 4; length <= 12; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
    EXPECT_EQ(model.stats().graph_hits, 9) << model;
  }
}

TEST_F(OnRtx, GraphsThatDisturbEachOtherGetAContextEach) {
  const Plan plan("affine forgets=1");
  const Model model = plan.load();
  for (int rows = 1; rows <= 8; ++rows) EXPECT_TRUE(serves(model, plan.toy, {ramp({rows, 4})}));
  EXPECT_EQ(model.stats().graph_hits, 8) << model;
}

TEST_F(OnRtx, AGraphThatALaterShapeDisturbsIsWithdrawn) {
  const Plan plan("series max=1 forgets=1");
  const Model model = plan.load({.pad = {{"x", 0}}});
  for (int length = 1; length <= 32; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
}

TEST_F(OnRtx, OnceAShapeHasDisturbedAnotherLaterOnesGetTheirOwnContexts) {
  const Plan plan("series max=1 forgets=1");
  const Model model = plan.load();
  for (const int length : {5, 6, 7, 8, 4}) model.warm_up({{1, length}});
  for (int length = 4; length <= 8; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
  EXPECT_EQ(model.stats().graph_hits, 5) << model;
}

TEST_F(OnRtx, ShapesThatGetNoGraphsAreAllNamedAndCostLaterOnesNothing) {
  const Plan plan("series max=1 drifts=8" + costly_contexts);
  const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = 60 * mebibyte}));
  for (const int length : {9, 10, 5}) model.warm_up({{1, length}});
  EXPECT_TRUE(mentions(model.describe(), {"none for [1, 9]", "none for [1, 10]"}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 5})}));
  EXPECT_EQ(model.stats().graph_hits, 1) << model;
}

TEST_F(OnRtx, LanesThatALimitHasNoRoomForDoNotShrinkTheBatches) {
  const Plan plan("affine max=64" + costly_contexts);
  const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = 60 * mebibyte, .lanes = 4}));
  EXPECT_TRUE(mentions(model.describe(), {"64x1;", "`memory_limit`"}));
}

TEST_F(OnRtx, WithdrawnGraphsAreFreedAndReported) {
  const Plan plan("series max=1 forgets=1");
  const Model model = plan.load();
  const int contexts = plan.probe.live_contexts;
  model.warm_up({{1, 9}});
  EXPECT_TRUE(mentions(model.describe(), {"withdrawn"}));
  EXPECT_EQ(plan.probe.live_contexts, contexts);
}

TEST_F(OnRtx, UnderALimitACommonShapeDoesNotHaveContextsMadeOverAndOver) {
  const Plan plan("series max=1" + costly_contexts);
  const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = 56 * mebibyte, .graphs = false}));
  in_parallel(8, [&](int thread) {
    for (int call = 0; call < 40; ++call)
      ASSERT_TRUE(serves(model, plan.toy, {ramp({1, call % 2 == 0 ? 5 : 6 + (thread + call) % 20})}));
  });
  EXPECT_LT(plan.probe.contexts_made, 16);
}

TEST_F(OnRtx, LaterWarmUpsUseTheSameContexts) {
  const Plan plan("series max=1");
  const Model model = plan.load();
  for (int length = 10; length < 20; ++length) model.warm_up({{1, length}});
  EXPECT_EQ(plan.probe.live_contexts, 2);
  for (int length = 10; length < 20; ++length) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
  EXPECT_EQ(model.stats().graph_hits, 10);
}

TEST_F(OnRtx, AWarmUpThatDisturbsGraphsInUseGivesNoWrongAnswer) {
  const Plan plan("series max=1 forgets=1");
  const Model model = plan.load();
  std::atomic<bool> is_warm{false};
  in_parallel(4, [&](int thread) {
    for (int call = 0; thread != 0 && (!is_warm || call < 20); ++call)
      ASSERT_TRUE(serves(model, plan.toy, {ramp({1, 4}, call)}));
    if (thread != 0) return;
    model.warm_up({{1, 9}});
    is_warm = true;
  });
}

TEST(Graphs, UrgentWorkRunsOnAnUrgentStreamAndOtherWorkDoesNot) {
  for (const bool graphs : {true, false}) {
    const Plan plan("affine max=1");
    const Model model = plan.load({.graphs = graphs, .lanes = 1});
    for (const int priority : {0, 1, 0, 1, 0}) {
      EXPECT_TRUE(answers(model(ramp({1, 4}), {.priority = priority}), plan.toy, {ramp({1, 4})}));
    }
    EXPECT_EQ(plan.probe.urgent_runs, 2);
  }
}

TEST(AuxiliaryStreams, AreOursForEveryRun) {
  const Plan plan("series aux=2");
  const Model model = plan.load({.example = {ramp({1, 8})}});
  for (const int length : {8, 9, 9}) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
  EXPECT_EQ(model.stats().graph_hits, 1);
}

}  // namespace
}  // namespace treadle::test
