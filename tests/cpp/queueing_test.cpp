// Requests that have to wait: priorities, deadlines, cancelling, full queues, callbacks and closing.
#include <future>

#include "support.hpp"

namespace treadle::test {
namespace {

/// A model of one lane that is stuck until `runs` opens, so that whatever is submitted next must queue.
struct Queueing : testing::TestWithParam<Backend> {
  /// A lane may hold this many batches.
  static constexpr int blockers = 2;
  static constexpr int places = 8;

  void SetUp() override {
    for (int i = 0; i < blockers; ++i) std::ignore = model.submit(x);
    ASSERT_TRUE(runs.holds(1));
  }

  void fill_queue() {
    for (int i = blockers; i < places; ++i) queued.push_back(model.submit(x, {.wait = false}));
  }

  // The runs since the blockers, once all have ended.
  int later_runs() {
    runs.open();
    model.close();
    return served.probe.runs - runs_at_load - blockers;
  }

  const Served served{GetParam(), "affine", {.max_queue = places, .batch = false, .lanes = 1}};
  const Model& model = served.model;
  const int runs_at_load = served.probe.runs;
  const Tensor x = ramp({1, 4});
  Shut runs{served.probe.runs_gate};
  std::vector<Future> queued;
};

TEST_P(Queueing, AnUrgentRequestGoesAheadOfThoseWaiting) {
  std::vector<int> order;
  std::promise<void> all_ended;
  for (const int priority : {0, 0, 0, 1000, -1000}) {
    model.submit(x, {.priority = priority}).then([&, priority](const Future&) {
      order.push_back(priority);
      if (order.size() == 5) all_ended.set_value();
    });
  }
  runs.open();
  all_ended.get_future().wait();
  EXPECT_EQ(order, (std::vector{1000, 0, 0, 0, -1000}));
}

TEST_P(Queueing, ARequestPastItsDeadlineEndsWithoutRunning) {
  const Future late = model.submit(x, {.timeout = 5ms});
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { model(x, {.timeout = 5ms}); }));
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { model(x, {.timeout = -1s}); }));
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { std::ignore = late.get(); }));
  const Future patient = model.submit(x, {.timeout = std::chrono::nanoseconds::max()});
  EXPECT_EQ(later_runs(), 1);
  EXPECT_TRUE(answers(patient.get(), served.toy, {x}));
  EXPECT_EQ(model.stats().failures, 3);
}

TEST_P(Queueing, ACancelledRequestNeverRunsAndAnEndedOneCannotBeCancelled) {
  const Future cancelled = model.submit(x);
  const Future kept = model.submit(x);
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_TRUE(fails<Cancelled>([&] { std::ignore = cancelled.get(); }));
  EXPECT_FALSE(kept.ready());
  EXPECT_FALSE(kept.wait_for(1ms));
  EXPECT_EQ(later_runs(), 1);
  EXPECT_FALSE(kept.cancel());
  EXPECT_TRUE(answers(kept.get(), served.toy, {x}));
}

TEST_P(Queueing, TheLongestWaitIsNotTakenForNoWait) {
  const Future future = model.submit(x);
  std::jthread opener([&] {
    std::this_thread::sleep_for(5ms);  // Only so that the wait is likely to have begun.
    runs.open();
  });
  EXPECT_TRUE(future.wait_for(std::chrono::nanoseconds::max()));
}

TEST_P(Queueing, AFullQueueRefusesOnlyThoseWhoWillNotWait) {
  fill_queue();
  EXPECT_TRUE(fails<Overloaded>([&] { model(x, {.wait = false}); }, {"full queue"}));
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { model(x, {.timeout = 5ms}); }, {"full queue"}));
  EXPECT_EQ(model.stats().pending, places);
  in_parallel(5, [&](int thread) {
    if (thread == 4) runs.open();
    EXPECT_TRUE(served.serves({ramp({1, 4}, thread)}));
  });
}

TEST_P(Queueing, CancellingMakesRoomAndUrgentRequestsHaveSomeOfTheirOwn) {
  fill_queue();
  EXPECT_TRUE(queued.back().cancel());
  EXPECT_NO_THROW(std::ignore = model.submit(x, {.wait = false}));
  EXPECT_NO_THROW(std::ignore = model.submit(x, {.priority = 1, .wait = false}));
}

TEST_P(Queueing, AnInterruptGivesTheRequestUpAndPassesOn) {
  const CallOptions interrupted{.while_waiting = [] { throw std::logic_error("interrupt"); }};
  EXPECT_TRUE(fails<std::logic_error>([&] { model(x, interrupted); }));
  fill_queue();
  EXPECT_TRUE(fails<std::logic_error>([&] { model(x, interrupted); }));
  EXPECT_EQ(later_runs(), places - blockers);
}

TEST_P(Queueing, ClosingFinishesWhatWasAcceptedAndTurnsAwayThoseWaitingForRoom) {
  fill_queue();
  in_parallel(2, [&](int thread) {
    if (thread == 0) return model.close();
    EXPECT_TRUE(fails<Closed>([&] { model(x); }));
    runs.open();
  });
  for (const Future& future : queued) EXPECT_TRUE(future.ready() && answers(future.get(), served.toy, {x}));
}

TEST_P(Queueing, ACallbackMayCallItsOwnModelAndThenCloseIt) {
  std::promise<void> done;
  model.submit(x).then([&](const Future& future) {
    EXPECT_TRUE(answers(future.get(), served.toy, {x}));
    EXPECT_TRUE(served.serves({ramp({2, 4})}));
    model.close();
    done.set_value();
  });
  runs.open();
  done.get_future().wait();
  EXPECT_FALSE(model.healthy());
}

TEST_P(Queueing, ACallbackThatBlocksHoldsUpNoRequest) {
  const auto gate = std::make_shared<Gate>();
  Shut callback(*gate);
  model.submit(x).then([gate](const Future&) { gate->pass(); });
  runs.open();
  ASSERT_TRUE(callback.holds(1));
  EXPECT_TRUE(served.serves({x}));
}

TEST_P(Queueing, ACallbackMayHoldTheLastHandleOfAModel) {
  const Plan plan("affine max=1");
  std::optional<Model> other = plan.load();
  model.submit(x).then([last = *other](const Future&) {});
  other.reset();
  EXPECT_EQ(plan.probe.live_engines, 1);
  runs.open();
  EXPECT_TRUE(eventually([&] { return plan.probe.live_engines == 0; }));
}

TEST_P(Queueing, AStuckModelHoldsUpNeitherAnotherNorItsLoadAndClose) {
  const Served other(GetParam(), "affine");
  EXPECT_TRUE(other.serves({x}));
  other.model.close();
  EXPECT_EQ(model.stats().pending, blockers);
}

INSTANTIATE_TEST_SUITE_P(Backends, Queueing,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
