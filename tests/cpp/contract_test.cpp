// What every back end must do.
#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

struct Contract : testing::TestWithParam<Backend> {
  static Served serve(const std::string& toy, LoadOptions options = {}) {
    return {GetParam(), toy, std::move(options)};
  }
  static bool is_plan() {
    return GetParam() == Backend::plan_with_graphs || GetParam() == Backend::plan_without_graphs;
  }
};

TEST_P(Contract, AModelLoadedOnAThreadThatEndedServesFreshThreads) {
  std::optional<Served> served;
  in_parallel(1, [&](int) { served.emplace(serve("affine")); });
  in_parallel(100, [&](int thread) { EXPECT_TRUE(served->serves({ramp({1, 4}, thread)})); });
}

TEST_P(Contract, NoCallerSeesAnothersTag) {
  const Served served = serve("affine");
  const int calls = sanitised ? 60 : 625;
  in_parallel(16, [&](int thread) {
    for (int call = 0; call < calls; ++call) ASSERT_TRUE(served.serves({ramp({1, 4}, thread * 10000 + call)}));
  });
  const Stats stats = served.model.stats();
  EXPECT_EQ(stats.requests, 16 * calls);
  EXPECT_EQ(stats.rows, 16 * calls);
  EXPECT_EQ(stats.failures + stats.pending, 0);
}

TEST_P(Contract, SixteenThreadsShareTwoLanesWithAnotherShapeEachCall) {
  const Served served = serve("series", {.lanes = 2});
  in_parallel(16, [&](int thread) {
    for (int call = 0; call < 20; ++call) {
      ASSERT_TRUE(served.serves({ramp({1 + call % 3, 1 + (thread + 5 * call) % 32}, thread * 1000)}));
    }
  });
}

TEST_P(Contract, FiveAxesMayVary) {
  const Served served = serve("volume longest=6 max=2", {.example = {ramp({1, 2, 2, 2, 2})}});
  in_parallel(4, [&](int thread) { EXPECT_TRUE(served.serves({ramp({2, 2, 1 + thread, 3, 6 - thread})})); });
}

TEST_P(Contract, AResultOutlivesLaterCallsAndItsModel) {
  const Served served = serve("affine");
  const Tensor both = ramp({2, 4});
  const Outputs held = served.model(both);
  for (int call = 0; call < 100; ++call) served.model(ramp({2, 4}, 50 + call));
  served.model.close();
  EXPECT_TRUE(answers(held, served.toy, {both}));
}

TEST_P(Contract, AnInputIsFreeToReuseOnceSubmitted) {
  const Served served = serve("affine");
  Shut runs(served.probe.runs_gate);
  const Tensor reused = ramp({1, 4});
  std::vector<Future> futures;
  for (int i = 0; i < 20; ++i) {
    std::ranges::copy(ramp({1, 4}, i).values<float>(), reused.values<float>().begin());
    futures.push_back(served.model.submit(reused));
  }
  runs.open();
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(answers(futures[i].get(), served.toy, {ramp({1, 4}, i)}));
}

TEST_P(Contract, TensorsOfOneShapeKeepTheirNamesAndOrder) {
  const Served served = serve("nine");
  const Tensor a = ramp({2, 4}, 100);
  const Tensor b = ramp({2, 4}, 200);
  const Tensor c = ramp({2, 4}, 300);
  EXPECT_TRUE(served.serves({c, a, b}));
  const Outputs named = served.model({{"a", a}, {"b", b}, {"c", c}});
  EXPECT_TRUE(answers(named, served.toy, {c, a, b}));
  EXPECT_EQ(named["o7"].data(), named[1].data());
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = named["o6"]; }, {"'o6'", "'o7'"}));
}

TEST_P(Contract, AnyLayoutEqualsItsPackedCopy) {
  const Served served = serve("affine");
  const Tensor memory = ramp({64});
  const float* first = memory.values<float>().data();
  std::vector<char> shifted(1 + memory.bytes());
  std::memcpy(&shifted[1], first, memory.bytes());
  EXPECT_TRUE(served.serves({{first, DType::float32, {3, 4}, {4, 12}}})) << "transposed";
  EXPECT_TRUE(served.serves({{first + 1, DType::float32, {3, 4}, {64, 8}}})) << "sliced";
  EXPECT_TRUE(served.serves({{first + 63, DType::float32, {3, 4}, {-16, -4}}})) << "reversed";
  EXPECT_TRUE(served.serves({{first, DType::float32, {3, 4}, {0, 4}}})) << "broadcast";
  EXPECT_TRUE(served.serves({{&shifted[1], DType::float32, {3, 4}}})) << "misaligned";
}

TEST_P(Contract, EveryElementTypePassesThroughBitForBit) {
  constexpr std::array beyond_tensorrt{DType::float64, DType::float8_e5m2, DType::int16,
                                       DType::uint16,  DType::uint32,      DType::uint64};
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (is_plan() && std::ranges::contains(beyond_tensorrt, dtype)) continue;
    const Served served = serve("echo max=2 dtype=" + std::to_string(i), {.lanes = 1});
    std::vector<std::vector<Tensor>> requests;
    for (int request = 0; request < 6; ++request) {
      const Tensor& x = requests.emplace_back().emplace_back(dtype, Shape{1, 3});
      for (std::size_t byte = 0; byte < x.bytes(); ++byte) {
        static_cast<std::uint8_t*>(x.data())[byte] = (request + 37 * byte) % (dtype == DType::boolean ? 2 : 256);
      }
    }
    SCOPED_TRACE(name_of(dtype));
    expect_answers_after_queueing(served.model, served, requests);
  }
}

TEST_P(Contract, BadRequestsAreRefusedBeforeAnythingRuns) {
  const Served served = serve("affine");
  const int runs = served.probe.runs;
  const std::vector<std::int64_t> wide(4, 1LL << 40);
  EXPECT_TRUE(fails<InvalidInput>([&] { served.model(view(wide, {1, 4})); }, {"'x'", "int64", "float32"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { served.model(ramp({4})); }, {"'x'", "rank"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { served.model(ramp({})); }, {"'x'", "rank"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = served.model.submit(ramp({1, 5})); }, {"'x'", "axis 1"}));
  EXPECT_TRUE(
      fails<InvalidInput>([&] { served.model(to_card(ramp({1, 4}), SimulatedCard::get(1), nullptr)); }, {"cuda:1"}));
  EXPECT_EQ(served.probe.runs, runs);
  EXPECT_TRUE(served.serves({ramp({1, 4})}));
}

TEST_P(Contract, InputsThatDisagreeFailOnlyTheirOwnRequest) {
  const Served served = serve("nine");
  const Tensor two = ramp({2, 4});
  EXPECT_TRUE(served.serves({two, two, two}));
  if (GetParam() != Backend::onnx_runtime) {
    EXPECT_TRUE(fails<Error>([&] { served.model({two, two, ramp({3, 4})}); }, {"must be equal"}));
  }
  EXPECT_TRUE(served.serves({two, two, two}));
}

TEST_P(Contract, AnEmptyRequestGetsAnEmptyAnswer) {
  const Served served = serve("series min=0 opt=1 shortest=0");
  EXPECT_TRUE(served.serves({{.shape = {0, 3}}}));
  EXPECT_TRUE(served.serves({{.shape = {2, 0}}}));
  EXPECT_TRUE(served.serves({ramp({2, 3})}));
}

TEST_P(Contract, RowsThatDependOnEachOtherAreNeverBatched) {
  for (const char* toy : {"mixing", "folded"}) {
    const Served served = serve(toy);
    std::vector<std::vector<Tensor>> requests;
    for (int i = 0; i < 12; ++i) requests.push_back({ramp({1 + i % 2, 4}, i)});
    expect_answers_after_queueing(served.model, served, requests);
    EXPECT_EQ(served.model.stats().batches, 12);
    EXPECT_TRUE(mentions(served.model.describe(), {"batching  off"}));
  }
}

TEST_P(Contract, LengthsAreNotPaddedUnlessAsked) {
  const Served served = serve("centre");
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 24; ++i) requests.push_back({ramp({1, 2 << (i % 4)}, i)});
  expect_answers_after_queueing(served.model, served, requests);
}

TEST_P(Contract, OnlyRequestsWithEqualSharedInputsShareABatch) {
  const Served served = serve("scaled");
  std::vector<std::vector<Tensor>> requests;
  for (int i = 0; i < 24; ++i) requests.push_back({ramp({1, 4}, i), ramp({1}, 2 + i % 3)});
  expect_answers_after_queueing(served.model, served, requests);
}

TEST_P(Contract, ARequestThatFailsItsBatchIsTheOnlyOneThatFails) {
  const Served served = serve("lookup", {.lanes = 1});
  const auto ids = [](int i) { return filled(i == 5 ? 99 : i % 10, DType::int64, {1, 4}); };
  Shut runs(served.probe.runs_gate);
  std::vector<Future> futures;
  for (int i = 0; i < 12; ++i) futures.push_back(served.model.submit(ids(i)));
  runs.open();
  for (int i = 0; i < 12; ++i) {
    EXPECT_TRUE(i == 5 ? fails<ModelError>([&] { std::ignore = futures[i].get(); }, {"out of"})
                       : answers(futures[i].get(), served.toy, {ids(i)}));
  }
  EXPECT_EQ(served.model.stats().failures, 1);
}

TEST_P(Contract, AnOutputWhoseSizeDependsOnTheDataIsExact) {
  const Served served = serve("nonzero");
  for (const int hits : {0, 1, 8, 1}) {
    const Tensor x = filled(0, DType::float32, {2, 4});
    std::ranges::fill(x.values<float>().last(hits), 1.0F);
    const Outputs found = served.model(x);
    EXPECT_EQ(found[0].shape(), (Shape{hits, 2}));
    EXPECT_TRUE(answers(found, served.toy, {x}));
  }
}

TEST_P(Contract, MapGivesResultsInOrderAndReadsOnlyALittleAhead) {
  const Served served = serve("affine", {.max_batch = 8});
  const Tensor frame = ramp({1, 4});
  int given = 0;
  int taken = 0;
  served.model.map(
      [&]() -> std::optional<Inputs> {
        EXPECT_LT(given - taken, 200);
        if (given == 500) return std::nullopt;
        std::ranges::copy(ramp({1, 4}, given++).values<float>(), frame.values<float>().begin());
        return frame;
      },
      [&](const Outputs& outputs) { EXPECT_TRUE(answers(outputs, served.toy, {ramp({1, 4}, taken++)})); });
  EXPECT_EQ(taken, 500);
}

TEST_P(Contract, MapDeliversWhatCameBeforeABadInput) {
  const Served served = serve("affine");
  Tensor frame;
  int given = 0;
  int taken = 0;
  const auto next = [&]() -> std::optional<Inputs> { return frame = ramp({1, ++given <= 7 ? 4 : 5}); };
  EXPECT_TRUE(fails<InvalidInput>([&] { served.model.map(next, [&](const Outputs&) { ++taken; }); }));
  EXPECT_EQ(taken, 7);
}

TEST_P(Contract, AClosedModelRefusesWorkAndStillDescribesItself) {
  const Served served = serve("affine");
  EXPECT_TRUE(served.model.healthy());
  in_parallel(4, [&](int) { served.model.close(); });
  EXPECT_FALSE(served.model.healthy());
  EXPECT_TRUE(fails<Closed>([&] { served.model(ramp({1, 4})); }));
  EXPECT_TRUE(fails<Closed>([&] { served.model.warm_up({{1, 4}}); }));
  EXPECT_TRUE(mentions(served.model.describe(), {"(closed)", "'x' float32 [-1, 4]"}));
  EXPECT_EQ(served.model.stats().card_bytes, 0);
}

TEST_P(Contract, AnIdleModelUsesNoCpu) {
  const Served served = serve("affine");
  in_parallel(8, [&](int) { served.model(ramp({1, 4}), {.timeout = 1h}); });
  // Threads stay up briefly after their last work, so wait for one quiet spell. Even polling by naps would take more.
  EXPECT_TRUE(eventually([] {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(100ms);
    return std::clock() - before < CLOCKS_PER_SEC / 1000;
  }));
}

INSTANTIATE_TEST_SUITE_P(Backends, Contract,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs,
                                         Backend::onnx_runtime),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
