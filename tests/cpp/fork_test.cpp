// Models on both sides of a fork.
#include "child_process.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

// The child ends by `exit`, so that its destructors and exit handlers run too.
int in_forked_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return wait_for_child(child);
  alarm(60);
  body();
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

struct Fork : testing::TestWithParam<Backend> {
  void SetUp() override {
    if (sanitised) GTEST_SKIP() << "the sanitizers do not survive the fork of a process with threads";
  }
};

TEST_P(Fork, AnInheritedModelRefusesAtOnceWithTheRemedyAndTheParentCarriesOn) {
  std::optional<Served> served(std::in_place, GetParam(), "recurrent max=2");
  const Tensor x = ramp({1, 4});
  const Tensor state = ramp({2, 1, 4});
  std::optional<Sequence> sequence = served->model.sequence({{"state", "stateN"}});
  (*sequence)(x);
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_TRUE(served->serves({x, state}));
  });
  const auto child = [&] {
    EXPECT_TRUE(fails<Closed>([&] { served->model({x, state}); }, {"forked", "after the fork"}));
    EXPECT_TRUE(fails<Closed>([&] { (*sequence)(x); }, {"forked"}));
    EXPECT_FALSE(served->model.healthy());
    EXPECT_TRUE(mentions(served->model.describe(), {"(closed)"}));
    served->model.close();
    sequence.reset();
    served.reset();
  };
  for (int round = 0; round < 25; ++round) ASSERT_EQ(in_forked_child(child), 0);
  EXPECT_TRUE(served->serves({x, state}));
}

INSTANTIATE_TEST_SUITE_P(Backends, Fork,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::onnx_runtime),
                         testing::PrintToStringParamName());

using ForkedChild = Fork;

TEST_F(ForkedChild, DoesNotWaitForARequestOfItsParents) {
  const Served served(Backend::plan_with_graphs, "affine max=1");
  Shut runs(served.probe.runs_gate);
  const Future future = served.model.submit(ramp({1, 4}));
  EXPECT_EQ(in_forked_child([&] { EXPECT_TRUE(fails<Closed>([&] { std::ignore = future.get(); }, {"fork"})); }), 0);
  runs.open();
  EXPECT_TRUE(answers(future.get(), served.toy, {ramp({1, 4})}));
}

TEST_F(ForkedChild, LoadsAndServesModelsOfItsOwn) {
  const Served parents(Backend::onnx_runtime, "affine");
  parents.model.submit(ramp({1, 4}), {.timeout = 1h}).then([](const Future&) {});
  const auto child = [] {
    for (const Backend backend : {Backend::function, Backend::onnx_runtime}) {
      const Served own(backend, "affine");
      std::atomic<bool> answered{false};
      own.model.submit(ramp({1, 4}), {.timeout = 1h}).then([&](const Future& future) {
        answered = future.get().size() == 1;
      });
      EXPECT_TRUE(eventually([&] { return answered.load(); }));
    }
  };
  EXPECT_EQ(in_forked_child(child), 0);
}

}  // namespace
}  // namespace treadle::test
