// Card memory follows the lanes, and running out is an error like any other.
#include "core/numeric.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

std::size_t held_by(const SimulatedCard& card) {
  return card.used(device::Memory::card) + card.used(device::Memory::pinned);
}

TEST(CardMemory, ALaneHasOneArenaForAllItsBatchSizes) {
  const Plan plan("affine max=16 arena=65536");
  const Model model = plan.load({.lanes = 3, .max_batch = 16});
  EXPECT_GE(plan.probe.live_contexts, 6 + 2) << "a context for each graph";
  EXPECT_GE(model.stats().card_bytes, mebibyte);
  EXPECT_LT(model.stats().card_bytes, 3 * mebibyte + mebibyte / 8) << model;
}

TEST(CardMemory, ThreadsThatComeAndGoLeaveNothing) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine");
  const Model model = plan.load(on(card));
  const auto crowd = [&] {
    in_parallel(50, [&](int thread) { EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4}, thread)})); });
  };
  crowd();
  const std::pair before{held_by(card), plan.probe.live_contexts.load()};
  for (int round = 0; round < (sanitised ? 4 : 40); ++round) crowd();
  EXPECT_EQ(std::pair(held_by(card), plan.probe.live_contexts.load()), before);
}

TEST(CardMemory, ThousandsOfShapesStayUnderALimit) {
  const Plan plan("series longest=100 arena=4096");
  const Model model = plan.load({.memory_limit = mebibyte / 4});
  const int contexts = plan.probe.live_contexts;
  in_parallel(4, [&](int thread) {
    std::mt19937 random(thread);
    for (int call = 0; call < (sanitised ? 100 : 1250); ++call) {
      ASSERT_TRUE(
          serves(model, plan.toy, {ramp({1 + static_cast<int>(random() % 8), 1 + static_cast<int>(random() % 100)})}));
    }
  });
  EXPECT_LE(model.stats().card_bytes, mebibyte / 4);
  EXPECT_LE(plan.probe.live_contexts, contexts + 2);
}

TEST(CardMemory, LoadingAndClosingOverAndOverLeavesNothing) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=1");
  for (int round = 0; round < (sanitised ? 20 : 200); ++round) {
    ASSERT_TRUE(serves(plan.load(on(card, {.graphs = round % 10 == 0, .lanes = 1})), plan.toy, {ramp({1, 4})}));
    ASSERT_EQ(held_by(card), 0) << "round " << round;
  }
}

TEST(CardMemory, ALimitGivesSmallerBatchesInPlaceOfAnError) {
  const Plan plan("affine max=16 arena=65536");
  const Model model = plan.load({.memory_limit = mebibyte / 2});
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 40; ++i) requests.push_back({ramp({1, 4}, i)});
  requests.push_back({ramp({16, 4})});
  expect_answers_after_queueing(model, plan, requests);
  EXPECT_LE(model.stats().card_bytes, mebibyte / 2);
}

TEST(CardMemory, ALimitKeepsTheLargestBatchThatFits) {
  const Plan plan("affine max=64 arena=65536");
  const Model model = plan.load({.memory_limit = 7 * mebibyte, .lanes = 1});
  EXPECT_TRUE(mentions(model.describe(), {"48x1"}));
}

TEST(CardMemory, ARequestThatDoesNotFitSaysHowMuchItNeededAndASmallerOneWorks) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(16 * mebibyte);
  const Served neighbour(Backend::plan_with_graphs, "affine max=1", on(card));
  const Served served(Backend::plan_with_graphs, "mixing max=64 arena=1048576", on(card));
  try {
    served.model(ramp({64, 4}));
    ADD_FAILURE() << "it fitted";
  } catch (const OutOfMemory& error) {
    EXPECT_GE(error.bytes(), 64 * mebibyte);
    EXPECT_TRUE(mentions(error.what(), {std::to_string(error.bytes())}));
  }
  EXPECT_TRUE(served.serves({ramp({2, 4})}));
  EXPECT_TRUE(neighbour.serves({ramp({1, 4})}));
}

TEST(CardMemory, ARequestThatFitsAloneIsNotRefusedForWhatIdleLanesHold) {
  const Plan plan("mixing max=8 arena=65536");
  const Model model = plan.load({.memory_limit = 9 * 65536, .graphs = false});
  {
    Shut runs(plan.probe.runs_gate);
    const std::array both{model.submit(ramp({4, 4})), model.submit(ramp({4, 4}))};
    ASSERT_TRUE(runs.holds(2));
    runs.open();
    for (const Future& future : both) std::ignore = future.get();
  }
  EXPECT_TRUE(serves(model, plan.toy, {ramp({8, 4})}));
}

TEST(CardMemory, ARequestThatFitsAloneWaitsForTheMemoryOfBusyLanes) {
  const Plan plan("mixing max=8 arena=65536");
  const Model model = plan.load({.memory_limit = 9 * 65536, .graphs = false, .lanes = 4});
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 60; ++i) requests.push_back({ramp({i % 3 == 0 ? 3 : 8, 4}, i)});
  expect_answers_after_queueing(model, plan, requests);
}

TEST(CardMemory, WhatContextsTakeForThemselvesIsCounted) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=1" + costly_contexts);
  const Model model = plan.load(on(card, {.lanes = 3}));
  EXPECT_EQ(plan.probe.live_contexts, 3);
  EXPECT_EQ(model.stats().card_bytes / mebibyte, 48);
  model.close();
  EXPECT_EQ(model.stats().card_bytes, 0);
}

TEST(CardMemory, ALimitHoldsForContextsAndLanesDoNotTakeEachOthers) {
  SimulatedCard& card = fresh_card();
  const Plan plan("series longest=100" + costly_contexts);
  constexpr std::size_t limit = 40 * mebibyte;
  const Model model = treadle::load(plan.path, on(card, {.memory_limit = limit, .max_batch = 1}));
  const int made = plan.probe.contexts_made;
  in_parallel(8, [&](int thread) {
    for (int call = 0; call < 20; ++call) ASSERT_TRUE(serves(model, plan.toy, {ramp({1, 2 + thread + call})}));
  });
  EXPECT_LE(card.used(device::Memory::card) - model.stats().staging_bytes, limit);
  EXPECT_LE(plan.probe.contexts_made, made + 1);
}

TEST(CardMemory, GraphsLeaveRoomUnderALimitForOtherShapes) {
  const Plan plan("series longest=100" + costly_contexts);
  for (const int lanes : {0, 4}) {
    for (const std::size_t limit : {20 * mebibyte, 40 * mebibyte, 70 * mebibyte}) {
      const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = limit, .lanes = lanes}));
      for (int length = 10; length < 15; ++length) model.warm_up({{1, length}});
      EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 77})})) << model;
    }
  }
}

TEST(CardMemory, WarmUpsUnderALimitFailNoRequestThatFits) {
  const Plan plan("series max=1 longest=64" + costly_contexts);
  const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = 60 * mebibyte}));
  in_parallel(4, [&](int thread) {
    for (int call = 0; call < (sanitised ? 50 : 1000); ++call) {
      if (thread == 0 && call % 4 == 0) model.warm_up({{1, 4}});
      ASSERT_TRUE(serves(model, plan.toy, {ramp({1, 40 + thread})}));
    }
  });
}

TEST(CardMemory, GraphsLeaveRoomForAShapeTensorsOtherValues) {
  const Plan plan("tile" + costly_contexts);
  const Model model = plan.load(on(fresh_card(), {.memory_limit = 20 * mebibyte}));
  for (const double times : {2, 1, 3})
    EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4}), from_doubles({times}, DType::int32, {1})}));
}

TEST(CardMemory, UnderALimitTheFirstShapesLanesLeaveRoomForLaterShapesGraphs) {
  const Plan plan("series max=1" + costly_contexts);
  const Model model = treadle::load(plan.path, on(fresh_card(), {.memory_limit = 140 * mebibyte}));
  for (const int length : {9, 10}) {
    model.warm_up({{1, length}});
    EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
  }
  EXPECT_EQ(model.stats().graph_hits, 2) << model;
}

TEST(CardMemory, ALaneGivesUpOneProfilesContextForAnothers) {
  const Plan plan("series profiles=2 longest=8 max=4" + costly_contexts);
  const Model model = plan.load(on(fresh_card(), {.memory_limit = 20 * mebibyte, .graphs = false, .lanes = 1}));
  for (const int length : {2, 16, 2}) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
}

TEST(CardMemory, ALimitBelowOneContextGivesItsSize) {
  const Plan plan("affine max=1" + costly_contexts);
  EXPECT_TRUE(fails<OutOfMemory>([&] { plan.load(on(fresh_card(), {.memory_limit = mebibyte}))(ramp({1, 4})); },
                                 {std::to_string(16 * mebibyte)}));
}

TEST(CardMemory, ManySmallModelsShareAPoolOfLanes) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(1024 * mebibyte);
  const Plan plan("affine max=1" + costly_contexts);
  constexpr int count = 45;
  std::vector<Model> models;
  models.reserve(count);
  for (int i = 0; i < count; ++i) models.push_back(treadle::load(plan.path, on(card)));
  for (const Model& model : models) {
    EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
    EXPECT_EQ(model.stats().graph_hits, 1);
  }
  EXPECT_GT(models.front().stats().card_bytes, models.back().stats().card_bytes);
  EXPECT_TRUE(mentions(models.back().describe(), {"1x1;", "held back"}));
}

TEST(CardMemory, WeightsThatDoNotFitAreOutOfMemoryAndLeaveNothing) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(mebibyte);
  EXPECT_TRUE(fails<OutOfMemory>([&] { std::ignore = Plan("affine weights=2000000").load(on(card)); },
                                 {"toy.engine", "2000000"}));
  EXPECT_TRUE(
      fails<OutOfMemory>([&] { std::ignore = Plan("affine").load(on(card, {.memory_limit = 8})); }, {"limit of 8"}));
  EXPECT_EQ(held_by(card), 0);
}

TEST(Memory, ALongQueueTakesLittleOfTheCardAndABurstsStagingGoesBack) {
  SimulatedCard& card = fresh_card();
  const Plan plan("affine max=1 width=65536");
  constexpr std::size_t limit = 16 << 20;
  const Model model = plan.load(on(card, {.memory_limit = limit}));
  const Tensor input = ramp({1, 65536});
  std::vector<Future> futures;
  {
    const Shut shut(plan.probe.runs_gate);
    for (int i = 0; i < 200; ++i) futures.push_back(model.submit(input));
    EXPECT_LT(card.used(device::Memory::card), 2 * limit);
    EXPECT_GT(model.stats().staging_bytes, 100 << 20);
  }
  for (const Future& future : futures) EXPECT_EQ(future.get()[0].shape(), input.shape());
  EXPECT_TRUE(eventually([&] { return model.stats().staging_bytes <= 64 << 20; }));
}

}  // namespace
}  // namespace treadle::test
