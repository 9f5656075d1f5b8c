// Whatever fails, each request ends once, with its own answer or one of Treadle's errors; the model goes on, or says
// why not; and nothing is left behind.
#include <future>

#include "failures.hpp"
#include "runtime/batching.hpp"
#include "runtime/card/card.hpp"

namespace treadle::test {
namespace {

/// A model's callers, who check all that they are told. One thread.
class Callers {
 public:
  using Given = std::vector<Tensor>;

  Callers(const Model& model, const Toy& toy, SimulatedCard& card) : model(model), toy(toy), card_(card) {}

  /// A ramp that no earlier request has had, so that a stale answer is a wrong one.
  [[nodiscard]] static Tensor fresh(Shape shape) {
    static int first = 0;
    const Spared spared;
    return ramp(std::move(shape), ++first);
  }

  void call(const Given& given, bool on_card = false) {
    const Given placed = place(given, on_card);
    survives([&] { check(model(runtime::views_of(placed)), given); });
  }

  void submit(const Given& given, bool on_card = false, const CallOptions& options = {}) {
    const Given placed = place(given, on_card);
    survives([&] {
      const Future future = model.submit(runtime::views_of(placed), options);
      const auto endings = std::make_shared<std::atomic<int>>();
      pending_.push_back({future, given, endings});
      future.when_ready([endings] { ++*endings; });
    });
  }

  void collect() {
    for (const Pending& one : std::exchange(pending_, {})) {
      ASSERT_TRUE(eventually([&] { return *one.endings > 0; })) << "a request hangs after " << standin::victim();
      survives([&] { check(one.future.get(), one.given); });
      EXPECT_EQ(*one.endings, 1);
    }
  }

  void check(const Outputs& outputs, const Given& given) const {
    const Spared spared;
    EXPECT_TRUE(answers(outputs, toy, runtime::views_of(given))) << "after failing " << standin::victim();
  }

  const Model& model;
  const Toy& toy;

 private:
  struct Pending {
    Future future;
    Given given;
    std::shared_ptr<std::atomic<int>> endings;
  };

  // Each input on another stream than the one before.
  Given place(Given given, bool on_card) {
    if (!on_card || card_.has_faulted()) return given;
    const Spared spared;
    if (!stream_) stream_ = card_.create_stream(0);
    for (bool own = true; Tensor& input : given)
      input = to_card(input, card_, std::exchange(own, !own) ? stream_.get() : nullptr);
    return given;
  }

  SimulatedCard& card_;
  device::Handle stream_;
  std::vector<Pending> pending_;
};

struct Scenario {
  const char* name;
  const char* toy;
  void (*play)(Callers&, Gate& runs);
  LoadOptions options;
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

// Wide enough to go by copy engine once several are queued.
void queue_up(Callers& callers, Gate& runs) {
  {
    const Shut held(runs);
    for (int i = 0; i < 7; ++i) callers.submit({Callers::fresh({1, 16384})});
  }
  callers.collect();
}

void call_and_split(Callers& callers, Gate& /*runs*/) {
  callers.call({Callers::fresh({1, 1024})});
  callers.submit({Callers::fresh({5, 1024})}, false, {.priority = 2, .timeout = 100s});
  callers.collect();
}

void use_card_tensors(Callers& callers, Gate& /*runs*/) {
  callers.call({Callers::fresh({1, 4}), Callers::fresh({2, 1, 4})}, true);
  callers.submit({Callers::fresh({3, 4}), Callers::fresh({2, 3, 4})}, true);
  callers.collect();
}

void pad_lengths(Callers& callers, Gate& /*runs*/) {
  callers.call({Callers::fresh({1, 5})});
  callers.submit({Callers::fresh({1, 7})}, true);
  callers.collect();
}

// A step that fails leaves the state as it was.
void take_steps(Callers& callers, Gate& runs) {
  survives([&] {
    const Sequence sequence = callers.model.sequence({{"state", "stateN"}});
    std::vector<std::pair<Future, Tensor>> steps;
    {
      const Shut held(runs);
      for (int step = 0; step < 3; ++step) {
        const Tensor x = Callers::fresh({1, 4});
        survives([&] { steps.emplace_back(sequence.submit(x), x); });
      }
    }
    Tensor state = Tensor::copy_of(view(std::array<float, 8>{}, {2, 1, 4}));
    for (const auto& [future, x] : steps) {
      survives([&] {
        const std::vector<Tensor> expected = callers.toy({x, state});
        EXPECT_TRUE(same(future.get()[0], expected[0])) << "after failing " << standin::victim();
        state = expected[1];
      });
    }
  });
}

const Scenario queueing{"Queueing", "affine max=2 width=16384", queue_up};
const Scenario splitting{"Splitting", "affine max=2 width=1024 aux=1", call_and_split};
const Scenario card_tensors{"CardTensors", "recurrent max=2", use_card_tensors};
const Scenario padding{"Padding", "shorten max=1 longest=8", pad_lengths, {.pad = {{"x", 0}}}};
const Scenario sequences{"Sequences", "recurrent max=1", take_steps};

void expect_nothing_left(const Plan& plan) {
  EXPECT_EQ(plan.probe.live_contexts, 0);
  EXPECT_EQ(plan.probe.live_engines, 0);
}

void sweep_requests(Trouble trouble, const Scenario& scenario, Backend backend) {
  SimulatedCard& card = crowded_card();
  const bool is_on_host = backend == Backend::function || backend == Backend::onnx_runtime;
  const Served served(backend, scenario.toy, is_on_host ? scenario.options : on(card, scenario.options));
  const auto play = [&] {
    Callers callers(served.model, served.toy, card);
    scenario.play(callers, served.probe.runs_gate);
  };
  fail_each(trouble, play, [&] {
    EXPECT_TRUE(eventually([&] { return served.model.stats().pending == 0; }));
    EXPECT_TRUE(served.model.healthy());
    runtime::Card::get(card.ordinal()).trim();
  });
  served.model.close();
  expect_nothing_left(served);
  EXPECT_TRUE(comes_to_hold(card, 0));
}

struct Failures : testing::TestWithParam<Scenario> {};

TEST_P(Failures, OfEachCallOnGraphs) { sweep_requests(Trouble::refusal, GetParam(), Backend::plan_with_graphs); }
TEST_P(Failures, OfEachCallOnPlainLanes) { sweep_requests(Trouble::refusal, GetParam(), Backend::plan_without_graphs); }

TEST_P(Failures, OfTheWholeCardAtEachCall) {
  const Plan plan(GetParam().toy);
  const auto scenario = [&] {
    SimulatedCard& card = fresh_card();
    LoadOptions options = on(card, GetParam().options);
    options.lanes = 1;
    standin::end_round();
    const Model model = plan.load(options);
    standin::begin_round();
    Callers callers(model, plan.toy, card);
    GetParam().play(callers, plan.probe.runs_gate);
    standin::end_round();
    EXPECT_EQ(model.healthy(), !card.has_faulted());
    model.close();
  };
  fail_each(Trouble::fault, scenario, [&] { expect_nothing_left(plan); });
}

INSTANTIATE_TEST_SUITE_P(Scenarios, Failures, testing::Values(queueing, splitting, card_tensors, padding, sequences),
                         testing::PrintToStringParamName());

TEST(HostFailures, OfEachLargeAllocationOfARequest) {
  for (const Backend backend :
       {Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs, Backend::onnx_runtime}) {
    for (const Scenario* scenario : {&queueing, &splitting}) sweep_requests(Trouble::host_memory, *scenario, backend);
  }
}

// A whole life: load, warm up, call, and close.
void live(const Plan& plan, SimulatedCard& card, const std::function<Model()>& load, const Shape& shape) {
  survives([&] {
    const Model model = load();
    survives([&] { model.warm_up({shape}); });
    Callers callers(model, plan.toy, card);
    const bool has_struck = !standin::victim().empty();
    callers.submit({Callers::fresh(shape)}, false, {.timeout = 100s});
    callers.collect();
    const Spared spared;
    EXPECT_EQ(model.healthy(), !card.has_faulted());
    if (card.has_faulted()) {
      EXPECT_TRUE(fails<DeviceLost>([&] { model(ramp(shape)); }));
    } else if (has_struck) {
      EXPECT_EQ(model.stats().failures, 0) << model << "\nafter failing " << standin::victim();
    }
  });
}

void sweep_lives(Trouble trouble, const std::string& toy, const Shape& shape) {
  SimulatedCard& card = crowded_card();
  const Plan plan(toy);
  const auto load = [&] { return plan.load(on(card, {.lanes = 1})); };
  fail_each(
      trouble, [&] { live(plan, card, load, shape); },
      [&] {
        expect_nothing_left(plan);
        EXPECT_TRUE(comes_to_hold(card, 0));
      });
}

TEST(LifeFailures, OfEachCall) { sweep_lives(Trouble::refusal, "series max=1 aux=1", {1, 9}); }

TEST(LifeFailures, OfEachCallOfABatchedPlanWhoseGraphsShareAContext) {
  StrictTensorRT::get()->rtx = true;
  sweep_lives(Trouble::refusal, "affine max=2", {1, 4});
  StrictTensorRT::get()->rtx = false;
}

TEST(LifeFailures, OfEachCallOfABuildLeaveNothingWrongInTheCache) {
  SimulatedCard& card = crowded_card();
  const std::filesystem::path onnx = write_onnx("affine");
  LoadOptions options = on(card, {.batch = false, .graphs = false});
  const auto load_and_call = [&] { EXPECT_TRUE(serves(load(onnx, options), Toy("affine"), {ramp({1, 4})})); };
  const auto scenario = [&] {
    options.cache = scratch("cache");
    survives(load_and_call);
  };
  fail_each(Trouble::refusal, scenario, [&] {
    load_and_call();
    EXPECT_TRUE(comes_to_hold(card, 0));
  });
}

TEST(LifeFailures, OfEachLargeAllocation) { sweep_lives(Trouble::host_memory, "series max=1 longest=1024", {1, 1024}); }

TEST(LifeFailures, OfEachThread) { sweep_lives(Trouble::thread, "affine max=2", {3, 4}); }

TEST(LifeFailures, OfEachThreadOfAFunctionAndItsCallbacks) {
  const Toy toy("affine max=2");
  const auto scenario = [&] {
    survives([&] {
      const Model model = from_function(toy.run, toy.inputs, toy.outputs, {.max_batch = 2});
      const auto told = std::make_shared<std::promise<void>>();
      const Future future = model.submit(ramp({5, 4}));
      future.then([told](const Future&) { told->set_value(); });
      told->get_future().wait();
      EXPECT_TRUE(answers(future.get(), toy, {ramp({5, 4})}));
    });
  };
  fail_each(Trouble::thread, scenario, [] {});
}

// The caller's side of it: nothing fails in the worker.
void sweep_isolated_lives(Trouble trouble) {
  const Plan plan("affine max=2 width=16384");
  SimulatedCard& card = fresh_card();
  const auto scenario = [&] {
    survives([&] {
      const Model model = isolate(plan);
      Callers callers(model, plan.toy, card);
      callers.call({Callers::fresh({1, 16384})});
      callers.submit({Callers::fresh({40, 16384})}, false, {.timeout = 100s});
      callers.collect();
      survives([&] { replace_worker(model); });
      callers.submit({Callers::fresh({1, 16384})});
      callers.collect();
      const Spared spared;
      EXPECT_TRUE(eventually([&] { return model.healthy() && model.stats().pending == 0; }));
    });
  };
  fail_each(trouble, scenario, [&] { EXPECT_TRUE(serves(isolate(plan), plan.toy, {ramp({1, 16384})})); });
}

TEST(IsolatedFailures, OfEachThread) { sweep_isolated_lives(Trouble::thread); }
TEST(IsolatedFailures, OfEachLargeAllocation) { sweep_isolated_lives(Trouble::host_memory); }

TEST(IsolatedFailures, OfTheLinksThreadTwiceInARowLeaveAModelThatMends) {
  const Plan plan("affine");
  const Model model = isolate(plan);
  const auto is_answered = [&] { return survives([&] { model(ramp({1, 4}), {.timeout = 5s}); }); };
  standin::begin_sweep(Trouble::thread, 1, false);
  standin::begin_round();
  replace_worker(model);
  ASSERT_TRUE(eventually([&] { return !standin::victim().empty() && !is_answered(); }));
  standin::begin_round();
  ASSERT_TRUE(eventually([&] { return fails<Error>([&] { model(ramp({1, 4})); }) && !standin::victim().empty(); }));
  EXPECT_TRUE(eventually(is_answered));
}

TEST(LifeFailures, AFaultAtEachCall) {
  const Plan plan("affine max=1");
  const auto scenario = [&] {
    SimulatedCard& card = fresh_card();
    live(plan, card, [&] { return plan.load(on(card, {.lanes = 1})); }, {1, 4});
  };
  fail_each(Trouble::fault, scenario, [&] { expect_nothing_left(plan); });
}

}  // namespace
}  // namespace treadle::test
