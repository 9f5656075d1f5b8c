// Tensors that are already on the card, and their streams.
#include "core/layout.hpp"
#include "runtime/card/card.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

struct OnCard : testing::TestWithParam<Backend> {
  Tensor there(const TensorView& tensor) { return to_card(tensor, card, stream.get()); }

  SimulatedCard& card = SimulatedCard::get(0);
  const device::Handle stream = card.create_stream(0);
  const std::shared_ptr<Gate> gate = std::make_shared<Gate>();
};

TEST_P(OnCard, OutputsAreWhereTheInputsWereAndFeedTheNextModel) {
  const Served served(GetParam(), "affine");
  for (void* given : {stream.get(), static_cast<void*>(nullptr)}) {
    const Outputs first = served.model(to_card(ramp({2, 4}), card, given));
    EXPECT_EQ(first[0].place().card, 0);
    EXPECT_EQ(first[0].place().stream, given);
    EXPECT_TRUE(answers(served.model(first[0]), served.toy, {served.toy({ramp({2, 4})})[0]}));
  }
}

TEST_P(OnCard, AnInputIsReadOnlyOnceItsStreamHasProducedItAndHoldsUpNobody) {
  const Served served(GetParam(), "affine", {.lanes = 1});
  Shut producer(*gate);
  card.stall(stream.get(), gate);
  const Future future = served.model.submit(there(ramp({1, 4}, 7)));
  EXPECT_TRUE(served.serves({ramp({1, 4})}));
  EXPECT_FALSE(future.ready());
  producer.open();
  EXPECT_TRUE(answers(future.get(), served.toy, {ramp({1, 4}, 7)}));
}

TEST_P(OnCard, OneCallersNaNReachesNoOther) {
  const Served served(GetParam(), "masked min=4 max=4", {.lanes = 1});
  const auto has_shared_a_batch = [&] {
    std::vector<Tensor> requests;
    std::vector<Future> futures;
    Shut runs(served.probe.runs_gate);
    for (int i = 0; i < 13; ++i) {
      requests.push_back(ramp({1, 4}, i));
      if (i % 4 == 2) requests.back().values<float>().back() = NAN;
      futures.push_back(served.model.submit(there(requests.back())));
    }
    card.drain(stream.get());
    runs.open();
    for (std::size_t i = 0; i < futures.size(); ++i) EXPECT_TRUE(answers(futures[i].get(), served.toy, {requests[i]}));
    return served.model.stats().rows > served.model.stats().batches;
  };
  // The dispatcher may queue them only after the gate has opened, and one by one.
  EXPECT_TRUE(eventually(has_shared_a_batch));
}

TEST_P(OnCard, AnInputMayBeOverwrittenByTheNextWorkOnItsStream) {
  const Served served(GetParam(), "affine");
  Shut runs(served.probe.runs_gate);
  const Tensor x = there(ramp({1, 4}));
  const Future future = served.model.submit(x);
  card.submit({[&] { std::memset(x.data(), 0, x.bytes()); }}, stream.get());
  card.drain(stream.get());
  runs.open();
  EXPECT_TRUE(answers(future.get(), served.toy, {ramp({1, 4})}));
}

TEST_P(OnCard, AnOutputThatWasLetGoIsNotReusedWhileItsStreamStillReadsIt) {
  const Served served(GetParam(), "affine");
  const Tensor read(DType::float32, {1, 4});
  Shut consumer(*gate);
  {
    const Outputs outputs = served.model(there(ramp({1, 4})));
    card.stall(stream.get(), gate);
    card.submit({[read, from = outputs[0].data()] { std::memcpy(read.data(), from, read.bytes()); }}, stream.get());
  }
  for (int call = 1; call < 20; ++call) served.model(to_card(ramp({1, 4}, call), card, nullptr));
  consumer.open();
  card.drain(stream.get());
  EXPECT_TRUE(same(read, served.toy({ramp({1, 4})})[0]));
}

TEST_P(OnCard, NorAreThoseOnTheDefaultStreamThatShareARelease) {
  constexpr int count = 80;
  const Served served(GetParam(), "affine");
  std::vector<Tensor> outputs;
  std::vector<Tensor> inputs;
  for (int call = 0; call < count; ++call) {
    outputs.push_back(served.model(to_card(ramp({1, 4}, call), card, nullptr))[0]);
    inputs.push_back(there(ramp({1, 4}, -call)));
  }
  Shut consumer(*gate);
  card.stall(nullptr, gate);
  std::vector<Tensor> read;
  for (Tensor& output : outputs) {
    const Tensor& to = read.emplace_back(DType::float32, Shape{1, 4});
    card.submit({[to, from = output.data()] { std::memcpy(to.data(), from, to.bytes()); }}, nullptr);
    output = {};
  }
  for (int call = 0; call < count; ++call) outputs[call] = served.model(inputs[call])[0];
  consumer.open();
  card.drain(nullptr);
  for (int call = 0; call < count; ++call) EXPECT_TRUE(same(read[call], served.toy({ramp({1, 4}, call)})[0]));
}

TEST_P(OnCard, OutputsOnTheDefaultStreamAreReusedInTime) {
  SimulatedCard& own = fresh_card();
  const Served served(GetParam(), "affine width=4096", on(own));
  const Tensor x = to_card(ramp({1, 4096}), own, nullptr);
  served.model(x);
  const std::size_t before = served.model.stats().staging_bytes;
  for (int call = 0; call < 400; ++call) {
    served.model(x);
    own.drain(nullptr);
  }
  EXPECT_EQ(served.model.stats().staging_bytes, before);
}

TEST_P(OnCard, ABurstOfSmallResultsLeavesLittleBehindInWhateverOrderTheyGo) {
  SimulatedCard& own = fresh_card();
  runtime::Card& shared = runtime::Card::get(own.ordinal());
  std::vector<device::Handle> results(2047);
  std::ranges::generate(results, [&] { return shared.allocate_for_user(64 << 10, nullptr); });
  std::ranges::shuffle(results, std::mt19937(static_cast<int>(GetParam())));
  results.clear();
  own.drain(nullptr);
  shared.trim();
  EXPECT_EQ(shared.staging_bytes(), 0);
}

TEST_P(OnCard, ARequestWhoseStreamIsStuckStillMeetsItsDeadlineAndLetsTheModelClose) {
  const Served served(GetParam(), "affine");
  Shut producer(*gate);
  card.stall(stream.get(), gate);
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { served.model(there(ramp({1, 4})), {.timeout = 5ms}); }));
  served.model.close();
}

TEST_P(OnCard, InputsMayBeOnSeveralStreamsAndOnTheHost) {
  const Served served(GetParam(), "nine");
  Shut producer(*gate);
  card.stall(stream.get(), gate);
  const Future future =
      served.model.submit({to_card(ramp({1, 4}, 10), card, nullptr), ramp({1, 4}, 20), there(ramp({1, 4}, 30))});
  EXPECT_FALSE(future.wait_for(5ms));
  producer.open();
  EXPECT_TRUE(answers(future.get(), served.toy, {ramp({1, 4}, 10), ramp({1, 4}, 20), ramp({1, 4}, 30)}));
}

TEST_P(OnCard, AnyLayoutEqualsItsPackedCopy) {
  const Served served(GetParam(), "affine");
  const Tensor here = ramp({64});
  const Tensor memory = there(here);
  for (const Shape& strides : {Shape{4, 12}, {32, 8}, {-16, -4}, {0, 4}, {16, 4}}) {
    const auto strided = [&](const Tensor& base) {
      return TensorView{static_cast<float*>(base.data()) + 21, DType::float32, {3, 4}, strides, base.place()};
    };
    EXPECT_TRUE(answers(served.model(strided(memory)), served.toy, {strided(here)}));
  }
}

TEST_P(OnCard, ALargeRequestIsSplitAndJoinedThere) {
  const Served served(GetParam(), "recurrent max=4");
  const Outputs outputs = served.model({there(ramp({11, 4})), there(ramp({2, 11, 4}, 50))});
  EXPECT_TRUE(outputs["stateN"].place().on_card());
  EXPECT_TRUE(answers(outputs, served.toy, {ramp({11, 4}), ramp({2, 11, 4}, 50)}));
}

TEST_P(OnCard, LengthsArePaddedAndCutThere) {
  const Served served(GetParam(), "shorten max=2", {.pad = {{"x", 0}}, .lanes = 1});
  for (const int length : {1, 5, 16, 21}) {
    const Tensor x = ramp({2, length});
    EXPECT_TRUE(answers(served.model(there(x)), served.toy, {x}));
    EXPECT_TRUE(answers(served.model.submit(there(x)).get(), served.toy, {x}));
  }
}

TEST_P(OnCard, SharedInputsThatCannotBeComparedKeepRequestsApart) {
  const Served served(GetParam(), "scaled", {.lanes = 1});
  Shut runs(served.probe.runs_gate);
  std::vector<Future> futures;
  for (int i = 0; i < 10; ++i) futures.push_back(served.model.submit({ramp({1, 4}), there(ramp({1}, i))}));
  card.drain(stream.get());
  runs.open();
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(answers(futures[i].get(), served.toy, {ramp({1, 4}), ramp({1}, i)}));
}

TEST_P(OnCard, EmptyInputsAndOutputsWork) {
  const Served served(GetParam(), "nonzero min=0 opt=1");
  EXPECT_TRUE(answers(served.model(there(ramp({0, 4}))), served.toy, {ramp({0, 4})}));
  EXPECT_TRUE(answers(served.model(there(ramp({2, 4}))), served.toy, {ramp({2, 4})}));
}

TEST_P(OnCard, AnOutputOutlivesItsModel) {
  const Outputs outputs = Served(GetParam(), "affine").model(there(ramp({1, 4})));
  EXPECT_TRUE(answers(outputs, Toy("affine"), {ramp({1, 4})}));
}

INSTANTIATE_TEST_SUITE_P(Backends, OnCard, testing::Values(Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
