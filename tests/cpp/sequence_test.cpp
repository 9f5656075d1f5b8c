// Sequences of steps through a model whose state has its batch axis second.
#include "core/numeric.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

/// One sequence of the recurrent toy, run alone. One thread.
class Alone {
 public:
  explicit Alone(std::int64_t rows = 1) : state_(filled(0, DType::float32, {2, rows, 4})) {}

  Tensor step(const Tensor& x) {
    const std::vector<Tensor> outputs = toy_({x, state_});
    state_ = outputs[1];
    return outputs[0];
  }

 private:
  Toy toy_{"recurrent"};
  Tensor state_;
};

Sequence start(const Model& model) { return model.sequence({{"state", "stateN"}}); }

struct Sequences : testing::TestWithParam<Backend> {
  const Served served{GetParam(), "recurrent", {.lanes = 1}};
};

TEST_P(Sequences, EachOfManyGetsWhatItWouldAlone) {
  in_parallel(12, [&](int thread) {
    const Sequence sequence = start(served.model);
    const std::int64_t rows = thread == 0 ? 11 : 1 + thread % 2;
    Alone alone(rows);
    for (int step = 0; step < 15; ++step) {
      const Tensor x = ramp({rows, 4}, 100 * thread + step);
      const Outputs outputs = sequence(x);
      ASSERT_EQ(outputs.size(), 1);
      ASSERT_TRUE(same(outputs["y"], alone.step(x)));
    }
  });
}

TEST_P(Sequences, QueuedStepsRunInOrderAndResettingOneLeavesTheOther) {
  const std::array sequences{start(served.model), start(served.model)};
  std::array<Alone, 2> alone;
  std::vector<std::pair<Future, Tensor>> steps;
  Shut runs(served.probe.runs_gate);
  for (int step = 0; step < 20; ++step) {
    if (step == 10) {
      sequences[0].reset();
      alone[0] = Alone();
    }
    steps.emplace_back(sequences[step % 2].submit(ramp({1, 4}, step)), alone[step % 2].step(ramp({1, 4}, step)));
  }
  runs.open();
  served.model.close();
  for (const auto& [future, expected] : steps) EXPECT_TRUE(same(future.get()[0], expected));
}

TEST_P(Sequences, AStepThatIsRefusedLeavesTheState) {
  const Sequence sequence = start(served.model);
  Alone alone;
  EXPECT_TRUE(same(sequence(ramp({1, 4}))[0], alone.step(ramp({1, 4}))));
  EXPECT_TRUE(fails<InvalidInput>([&] { sequence(ramp({1, 5})); }));
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { sequence(ramp({1, 4}), {.timeout = 0s}); }));
  EXPECT_TRUE(same(sequence(ramp({1, 4}))[0], alone.step(ramp({1, 4}))));
}

TEST_P(Sequences, StateMustNameAnInputAndAnOutput) {
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = served.model.sequence({}); }));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = served.model.sequence({{"h", "stateN"}}); }, {"'h'", "'state'"}));
  EXPECT_TRUE(
      fails<InvalidInput>([&] { std::ignore = served.model.sequence({{"state", "hn"}}); }, {"'hn'", "'stateN'"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = served.model.sequence({{"state", "y"}}); }, {"cannot feed"}));
  served.model.close();
  EXPECT_TRUE(fails<Closed>([&] { std::ignore = start(served.model); }));
}

INSTANTIATE_TEST_SUITE_P(Backends, Sequences,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs,
                                         Backend::onnx_runtime),
                         testing::PrintToStringParamName());

TEST(SequencesOnACard, StepsOfDifferentSequencesShareBatches) {
  const Plan plan("recurrent");
  const Model model = plan.load({.graphs = false, .lanes = 1});
  std::vector<Sequence> sequences;
  std::vector<Alone> alone(17);
  for (int i = 0; i < 17; ++i) sequences.push_back(start(model));
  for (int round = 0; round < 2; ++round) {
    Shut runs(plan.probe.runs_gate);
    std::vector<Future> steps;
    for (int i = 0; i < 17; ++i) steps.push_back(sequences[i].submit(ramp({1, 4}, i)));
    runs.open();
    for (int i = 0; i < 17; ++i) EXPECT_TRUE(same(steps[i].get()[0], alone[i].step(ramp({1, 4}, i))));
  }
  EXPECT_EQ(model.stats().batches, 2 * 3);
}

TEST(SequencesOnACard, ACancelledStepIsSkipped) {
  const Plan plan("recurrent max=2");
  const Sequence sequence = start(plan.load());
  Alone alone;
  Shut runs(plan.probe.runs_gate);
  const Future first = sequence.submit(ramp({1, 4}, 1));
  EXPECT_TRUE(sequence.submit(ramp({1, 4}, 2)).cancel());
  const Future third = sequence.submit(ramp({1, 4}, 3));
  runs.open();
  EXPECT_TRUE(same(first.get()[0], alone.step(ramp({1, 4}, 1))));
  EXPECT_TRUE(same(third.get()[0], alone.step(ramp({1, 4}, 3))));
}

TEST(SequencesOnACard, TheStateStaysOnTheCardWhereTheFirstStepRan) {
  const Plan plan("recurrent max=2");
  const Model model = plan.load({.devices = {"cuda:0", "cuda:1"}, .lanes = 1});
  const Sequence sequence = start(model);
  Alone alone;
  const Outputs first = sequence(to_card(ramp({1, 4}), SimulatedCard::get(1), nullptr));
  EXPECT_TRUE(same(first[0], alone.step(ramp({1, 4}))));
  plan.probe.cards = 0;
  for (int step = 0; step < 5; ++step)
    EXPECT_TRUE(same(sequence(ramp({1, 4}, step))[0], alone.step(ramp({1, 4}, step))));
  EXPECT_EQ(plan.probe.cards, 0b10);
}

TEST(SequencesOnACard, ASplitStepKeepsItsStateWholeWhenThereAreSeveralCards) {
  const Plan plan("recurrent max=2");
  const Sequence sequence = start(plan.load({.devices = {"cuda:0", "cuda:1"}, .lanes = 1}));
  Alone alone(7);
  Shut runs(plan.probe.runs_gate);
  const Future first = sequence.submit(ramp({7, 4}));
  runs.open();
  EXPECT_TRUE(same(first.get()[0], alone.step(ramp({7, 4}))));
  EXPECT_TRUE(same(sequence(ramp({7, 4}))[0], alone.step(ramp({7, 4}))));
}

TEST(SequencesOnACard, QueuedStepsMayHaveTheirInputsOnTheCard) {
  const Plan plan("recurrent min=2 max=4");
  const Sequence sequence = start(plan.load());
  Alone alone;
  Shut runs(plan.probe.runs_gate);
  std::vector<Future> steps;
  for (int i = 0; i < 6; ++i)
    steps.push_back(sequence.submit(to_card(ramp({1, 4}, i), SimulatedCard::get(0), nullptr)));
  runs.open();
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(same(steps[i].get()[0], alone.step(ramp({1, 4}, i))));
}

}  // namespace
}  // namespace treadle::test
