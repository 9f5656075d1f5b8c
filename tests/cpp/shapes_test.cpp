// Profiles, shape tensors and warming up.
#include "core/numeric.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Shapes, OneStepOutsideTheProfileIsRefusedAndTheNextCallIsRight) {
  const Plan plan("series shortest=3 longest=9");
  const Model model = plan.load();
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({1, 2})); }, {"'x'", "axis 1 is 2", "3 to 9"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({1, 10})); }, {"'x'", "axis 1 is 10", "3 to 9"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({0, 4})); }, {"'x'", "axis 0 is 0"}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 3})}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 9})}));
}

TEST(Shapes, AlternatingProfilesGiveTheSameAnswersEachTime) {
  const Plan plan("series profiles=2 longest=8 max=4");
  const Model model = plan.load({.lanes = 1});
  for (const int length : {7, 15, 7, 4, 12, 4, 16, 1}) EXPECT_TRUE(serves(model, plan.toy, {ramp({2, length})}));
  EXPECT_EQ(model.stats().graph_hits, 3) << "each profile's preferred shape has graphs\n" << model;
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({1, 17})); }, {"profile 0", "1 to 8", "profile 1", "9 to 16"}));
}

TEST(Shapes, OneProfileServesFourLanesAtOnceEachWithAnotherShape) {
  const Plan plan("volume longest=6 max=1");
  const Model model = plan.load({.lanes = 4});
  Shut runs(plan.probe.runs_gate);
  in_parallel(5, [&](int thread) {
    if (thread < 4) {
      EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 2, 1 + thread, 5, 2}, thread)}));
    } else {
      EXPECT_TRUE(runs.holds(4));
      runs.open();
    }
  });
}

TEST(Shapes, ShapeTensorsAreCheckedAndTheirValuesKeepBatchesApart) {
  const Plan plan("tile");
  const Model model = plan.load();
  const auto times = [](int count) { return filled(count, DType::int32, {1}); };
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 32; ++i) requests.push_back({ramp({1, 4}, i), times(1 + i % 4)});
  expect_answers_after_queueing(model, plan, requests);
  EXPECT_GT(model.stats().graph_hits, 0) << model;
  EXPECT_TRUE(fails<InvalidInput>([&] { model({ramp({1, 4}), times(5)}); }, {"'times'", "is 5", "1 to 4"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model({ramp({1, 4}), to_card(times(1), SimulatedCard::get(0), nullptr)}); },
                                  {"'times'", "host"}));
}

TEST(Shapes, AnOutputThatIsAShapeFollowsItsRequest) {
  const Plan plan("measure");
  const Model model = plan.load();
  for (const int length : {4, 9, 4, 2}) EXPECT_TRUE(serves(model, plan.toy, {ramp({1, length})}));
}

TEST(Shapes, WarmingUpGivesAShapeGraphsWhileTheModelServes) {
  const Plan plan("series max=4");
  const Model model = plan.load();
  std::atomic<bool> warm{false};
  in_parallel(4, [&](int thread) {
    if (thread == 0) {
      EXPECT_NO_THROW(model.warm_up({{1, 20}}));
      warm = true;
    }
    for (int call = 0; !warm; ++call)
      ASSERT_TRUE(serves(model, plan.toy, {ramp({1, thread == 1 ? 20 : 4}, call % 1000)}));
  });
  const Stats before = model.stats();
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 20})}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})})) << "older graphs survive the arena's growth";
  EXPECT_EQ(model.stats().graph_hits, before.graph_hits + 2) << model;
}

TEST(Shapes, WarmingUpRefusesShapesThatARequestCouldNotHave) {
  const Model model = Plan("series max=2").load();
  EXPECT_TRUE(fails<InvalidInput>([&] { model.warm_up({{1, 33}}); }, {"1 to 32"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model.warm_up({{1}}); }, {"rank"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model.warm_up({}); }, {"1 input"}));
}

TEST(Shapes, WarmingUpForNoRowsLeavesTheModelServing) {
  const Plan plan("series max=2");
  const Model model = plan.load();
  model.warm_up({{0, 7}});
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 7})}));
}

TEST(Shapes, ANewShapeThatIsStuckHoldsUpNoKnownOne) {
  const Plan plan("series");
  const Model model = plan.load({.lanes = 1});
  Shut runs(plan.probe.runs_gate);
  const Future unseen = model.submit(ramp({1, 17}));
  ASSERT_TRUE(runs.holds(1));
  const Future known = model.submit(ramp({1, 4}));
  EXPECT_TRUE(runs.holds(2)) << "the known shape is on the card although the only lane for others is taken";
}

}  // namespace
}  // namespace treadle::test
