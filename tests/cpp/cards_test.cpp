// Several cards, several models, and a card that faults.
#include <future>

#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Cards, TheCallersCurrentCardIsLeftAsItWas) {
  const device::Handle current = SimulatedCard::get(1).make_current();
  const Plan plan("series max=2");
  const Model model = plan.load({.devices = {"cuda:0"}});
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 5})}));
  model.close();
  EXPECT_EQ(SimulatedCard::current(), &SimulatedCard::get(1));
}

TEST(Cards, EachRequestGoesToTheLeastLoaded) {
  const Plan plan("affine max=1");
  const Model model = plan.load({.devices = {"cuda:0", "cuda:1"}, .lanes = 1});
  plan.probe.cards = 0;
  expect_answers_after_queueing(model, plan, {{ramp({1, 4}, 1)}, {ramp({1, 4}, 2)}});
  EXPECT_EQ(plan.probe.cards, 0b11);
}

TEST(Cards, AnInputOnACardRunsOnThatCard) {
  const Plan plan("scaled max=2");
  const Model model = plan.load({.devices = {"cuda:0", "cuda:1"}, .lanes = 1});
  const Tensor x = to_card(ramp({1, 4}), SimulatedCard::get(1), nullptr);
  const Outputs outputs = model({x, ramp({1}, 3)});
  EXPECT_EQ(outputs[0].place().card, 1);
  EXPECT_TRUE(answers(outputs, plan.toy, {ramp({1, 4}), ramp({1}, 3)}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model({x, to_card(ramp({1}), SimulatedCard::get(0), nullptr)}); },
                                  {"cuda:0", "cuda:1"}));
}

TEST(Cards, OnesThatAreAbsentOrRepeatedAreRefused) {
  const Plan plan("affine");
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = plan.load({.devices = {"cuda:999"}}); }, {"no cuda:999"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = plan.load({.devices = {"cuda", "cuda:0"}}); }, {"twice"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = plan.load({.devices = {"cuda:0", "cpu"}}); }, {"'cpu'"}));
}

TEST(Cards, AModelServesThroughoutTheLoadOfAnother) {
  const Served first(Backend::plan_with_graphs, "series max=2");
  const Plan second("affine");
  Shut deserialising(second.probe.load_gate);
  const auto loading = std::async(std::launch::async, [&] { second.load().close(); });
  EXPECT_TRUE(deserialising.holds(1));
  EXPECT_TRUE(first.serves({ramp({1, 4})}));
  EXPECT_TRUE(first.serves({ramp({1, 5})}));
  deserialising.open();
  for (int call = 0; loading.wait_for(0s) != std::future_status::ready; ++call)
    ASSERT_TRUE(first.serves({ramp({1, 4 + call % 2})}));
}

TEST(Cards, ModelsAndTheirResultsMayGoInAnyOrder) {
  const Plan plan("affine max=1");
  std::array order{0, 1, 2, 3};
  do {
    const auto a = std::make_shared<Model>(plan.load({.graphs = order[0] == 0, .lanes = 1}));
    std::array<std::shared_ptr<void>, 4> things{
        std::make_shared<Model>(*a), std::make_shared<Model>(plan.load({.graphs = false, .lanes = 1})),
        std::make_shared<Outputs>((*a)(to_card(ramp({1, 4}), SimulatedCard::get(0), nullptr))),
        std::make_shared<Future>(a->submit(ramp({1, 4})))};
    *a = Model(nullptr);
    for (const int i : order) things[i].reset();
    ASSERT_EQ(plan.probe.live_engines, 0);
  } while (std::ranges::next_permutation(order).found);
}

struct StickyFault : testing::TestWithParam<Backend> {
  SimulatedCard& card = fresh_card();
};

TEST_P(StickyFault, EveryWaitingAndLaterCallIsToldTheCauseAndTheRemedy) {
  const Served served(GetParam(), "series max=2", on(card));
  const Served bystander(GetParam(), "affine max=1", on(card));
  Shut runs(served.probe.runs_gate);
  std::vector<Future> waiting;
  for (int i = 0; i < 20; ++i) waiting.push_back(served.model.submit(ramp({1 + i % 5, 4 + i % 2})));
  ASSERT_TRUE(runs.holds(1));
  card.inject_fault();

  const std::string name = served.path.filename();
  const auto is_told = [&](const std::function<void()>& call) {
    return fails<DeviceLost>(call, {"illegal memory access", name, "restart"});
  };
  for (const Future& future : waiting) EXPECT_TRUE(is_told([&] { std::ignore = future.get(); }));
  EXPECT_TRUE(is_told([&] { served.model(ramp({1, 4})); }));
  EXPECT_TRUE(is_told([&] { served.model.warm_up({{1, 9}}); }));
  EXPECT_TRUE(is_told([&] { bystander.model(ramp({1, 4})); }));
  EXPECT_TRUE(is_told([&] { std::ignore = bystander.load(on(card)); }));
  EXPECT_FALSE(served.model.healthy());
  EXPECT_FALSE(bystander.model.healthy());
  served.model.close();
  EXPECT_EQ(served.probe.live_engines, 0);
}

TEST_P(StickyFault, HealthTurnsFalseWithNoCallMade) {
  const Served served(GetParam(), "affine max=1", on(card));
  card.inject_fault();
  EXPECT_FALSE(served.model.healthy());
}

TEST_P(StickyFault, WhateverMeetsItFirstIsToldTheRemedy) {
  const std::vector<std::function<void(const Served&, SimulatedCard&)>> uses{
      [](const Served& served, auto&) { served.model(ramp({1, 4})); },
      [](const Served& served, auto&) { served.model(ramp({1, 5})); },
      [](const Served& served, auto&) { served.model.warm_up({{1, 5}}); },
      [](const Served& served, auto& lost) { std::ignore = served.load(on(lost)); }};
  for (std::size_t i = 0; i < uses.size(); ++i) {
    SimulatedCard& lost = i == 0 ? card : fresh_card();
    const Served served(GetParam(), "series max=1", on(lost, {.lanes = 1}));
    lost.inject_fault();
    EXPECT_TRUE(fails<DeviceLost>([&] { uses[i](served, lost); }, {"illegal memory access", "restart"})) << i;
  }
}

TEST_P(StickyFault, CallersAtFullSpeedGetRightAnswersAndThenTheError) {
  const Served served(GetParam(), "series max=4", on(card));
  in_parallel(9, [&](int thread) {
    if (thread == 8) {
      EXPECT_TRUE(eventually([&] { return served.model.stats().requests > 100; }));
      return card.inject_fault();
    }
    EXPECT_TRUE(fails<DeviceLost>(
        [&] {
          while (true) {
            const Tensor x = ramp({thread == 0 ? 9 : 1, 4 + thread % 2}, thread);
            const Outputs outputs = served.model(x);
            ASSERT_TRUE(answers(outputs, served.toy, {x}));
          }
        },
        {"restart"}));
  });
}

TEST_P(StickyFault, ARequestWhoseInputNeverArrivesIsTold) {
  const Served served(GetParam(), "affine max=1", on(card));
  const auto gate = std::make_shared<Gate>();
  Shut producer(*gate);
  card.stall(nullptr, gate);
  const Future future = served.model.submit(to_card(ramp({1, 4}), card, nullptr));
  card.inject_fault();
  EXPECT_TRUE(fails<DeviceLost>([&] { std::ignore = future.get(); }));
}

TEST_P(StickyFault, AModelOnTwoCardsCarriesOnWithTheOther) {
  LoadOptions options = on(card, {.lanes = 1});
  options.devices.emplace_back("cuda:0");
  const Served served(GetParam(), "series max=2", options);
  card.inject_fault();
  EXPECT_TRUE(served.model.healthy());
  EXPECT_TRUE(served.serves({ramp({1, 4})}));
  EXPECT_TRUE(served.serves({ramp({5, 7})}));
}

INSTANTIATE_TEST_SUITE_P(Backends, StickyFault,
                         testing::Values(Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
