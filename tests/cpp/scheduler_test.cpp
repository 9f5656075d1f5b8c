// The scheduler as pure policy, on a clock that the test moves.
#include "schedule/scheduler.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

using schedule::Batch;
using schedule::Costs;
using schedule::Scheduler;

struct FakeJob : schedule::Job {
  bool begin() override { return !abandoned; }
  [[nodiscard]] bool is_abandoned() const override { return abandoned; }
  bool abandoned = false;
};

struct Scheduling : testing::Test {
  struct Wish {
    std::string key = "a";
    std::int64_t rows = 1;
    int priority = 0;
    Time deadline = never;
    const Costs* costs = nullptr;
    bool in_series = false;
  };

  FakeJob& add(const Wish& wish) {
    auto job = std::make_unique<FakeJob>();
    job->key = wish.key;
    job->costs = wish.costs;
    job->most_rows = wish.in_series ? 0 : 8;
    job->runs_in_series = wish.in_series;
    job->rows = wish.rows;
    job->priority = wish.priority;
    job->arrival = now += 1ns;
    job->deadline = wish.deadline;
    FakeJob& added = *job;
    scheduler.add(std::move(job), now);
    return added;
  }

  std::optional<Batch> next() { return scheduler.next(now, dropped); }

  // Such as "a3 b1": the key and rows of each batch, run one after another until none is left.
  std::string run_all() {
    std::string order;
    while (const auto batch = next()) {
      order += (order.empty() ? "" : " ") + batch->jobs.front()->key + std::to_string(batch->rows);
      scheduler.finish(batch->lane, now);
    }
    return order;
  }

  // A batch of 8 costs little more than one row.
  const Costs batching_pays{{{1, {1e-3}}, {4, {1.1e-3}}, {8, {1.2e-3}}}};
  Scheduler scheduler{1, false};
  schedule::Jobs dropped;
  Time now = Time() + 1h;
};

TEST_F(Scheduling, ALoneJobNeverWaitsForCompany) {
  scheduler = {2, true};
  add({.costs = &batching_pays});
  EXPECT_EQ(run_all(), "a1");
  EXPECT_TRUE(scheduler.is_idle());
}

TEST_F(Scheduling, FewJobsTakeTheFirstLaneAndThenTheSmallest) {
  scheduler = {3, true};
  const Costs costs{{{1, {1e-3, 1e-3, 1e-3}}, {8, {4e-3, 4e-3}}}};
  for (const int lane : {0, 2, 1}) {
    add({.costs = &costs});
    EXPECT_EQ(next().value().lane, lane);
  }
}

TEST_F(Scheduling, WhatArrivesDuringARunIsTheNextBatch) {
  add({});
  const auto first = next();
  for (int i = 0; i < 11; ++i) add({});
  EXPECT_FALSE(next());
  scheduler.finish(first.value().lane, now);
  EXPECT_EQ(run_all(), "a8 a3");
}

TEST_F(Scheduling, OnlyEqualKeysShareABatchAndTheOldestGoesFirst) {
  for (const char* key : {"b", "a", "b", "c", "a", "b"}) add({.key = key});
  EXPECT_EQ(run_all(), "b3 a2 c1");
}

TEST_F(Scheduling, ASeriesIsOfTheJobsThatWereThereAndGivesWayToUrgentOnes) {
  for (const char* key : {"a", "b", "a", "c", "b"}) add({.key = key, .in_series = true});
  const int lane = next().value().lane;
  add({.key = "a", .in_series = true});
  add({.key = "u", .priority = 1, .in_series = true});
  scheduler.finish(lane, now);
  EXPECT_EQ(run_all(), "u1 b1 b1 a1 a1 c1");

  for (const char* key : {"a", "b", "a"}) add({.key = key, .in_series = true});
  ASSERT_TRUE(next());
  add({.key = "a", .in_series = true});
  scheduler.finish(lane, now);
  EXPECT_EQ(run_all(), "a1 b1 a1");
}

TEST_F(Scheduling, ASeriesEndsInTimeAndPassesNeitherANearDeadlineNorAnotherPriority) {
  const auto order_after = [&](const Wish& second, Duration first_run) {
    add({.key = "a", .in_series = true});
    now += 1s;
    add({.key = "b", .in_series = true});
    add(second);
    add({.key = "a", .in_series = true});
    const int lane = next().value().lane;
    scheduler.finish(lane, now += first_run);
    return run_all();
  };
  EXPECT_EQ(order_after({.key = "c", .deadline = now + 1h, .in_series = true}, 1ms), "a1 b1 c1");
  EXPECT_EQ(order_after({.key = "c", .in_series = true}, Scheduler::longest_series), "b1 c1 a1");
  EXPECT_EQ(order_after({.key = "c", .deadline = now + 1050ms, .in_series = true}, 1ms), "b1 c1 a1");
  EXPECT_EQ(order_after({.key = "b", .deadline = now + 1050ms, .in_series = true}, 1ms), "b1 b1 a1");

  for (const char* key : {"a", "b"}) add({.key = key, .in_series = true});
  now += 1s;
  add({.key = "a", .in_series = true});
  add({.key = "u", .priority = 1, .in_series = true});
  EXPECT_EQ(run_all(), "a1 b1 u1 a1");
}

TEST_F(Scheduling, ASeriesIsLeftToItsLaneUnlessAnotherWouldStandIdle) {
  scheduler = {3, false};
  for (const char* key : {"a", "a", "a", "b"}) add({.key = key, .in_series = true});
  for (const char* key : {"a", "b", "a"}) EXPECT_EQ(next().value().jobs.front()->key, key);
}

TEST_F(Scheduling, AKeyGoesBackToTheLaneThatRanItLast) {
  scheduler = {2, false};
  for (const char* key : {"a", "b"}) add({.key = key, .in_series = true});
  const std::array lanes{next().value().lane, next().value().lane};
  for (const int lane : lanes) scheduler.finish(lane, now);
  add({.key = "b", .in_series = true});
  EXPECT_EQ(next().value().lane, lanes[1]);
}

TEST_F(Scheduling, AJobIsNeverDividedAndAnOversizedOneRunsAlone) {
  for (const int rows : {5, 5, 20, 1}) add({.rows = rows});
  EXPECT_EQ(run_all(), "a5 a5 a20 a1");
}

TEST_F(Scheduling, UrgentJobsGoFirstButNoneStarves) {
  add({.key = "old"});
  now += 2 * Scheduler::head_start;
  add({.key = "usual"});
  add({.key = "urgent", .priority = 1});
  EXPECT_EQ(run_all(), "old1 urgent1 usual1");
}

TEST_F(Scheduling, AJobThatCannotMeetItsDeadlineIsDroppedBeforeItRuns) {
  add({.deadline = now + 500us, .costs = &batching_pays});
  add({.deadline = now + 5ms, .costs = &batching_pays});
  EXPECT_EQ(run_all(), "a1");
  EXPECT_EQ(dropped.size(), 1);
}

TEST_F(Scheduling, AbandonedJobsTakeNoPlaceInABatch) {
  for (int i = 0; i < 6; ++i) add({}).abandoned = i % 2 == 0;
  EXPECT_EQ(run_all(), "a3");
  EXPECT_EQ(dropped.size(), 3);
  EXPECT_TRUE(scheduler.is_idle());
}

TEST_F(Scheduling, RemovingTakesTheAbandonedOrAll) {
  for (int i = 0; i < 3; ++i) add({}).abandoned = i == 1;
  scheduler.remove(true, dropped);
  EXPECT_EQ(dropped.size(), 1);
  scheduler.remove(false, dropped);
  EXPECT_EQ(dropped.size(), 3);
  EXPECT_TRUE(scheduler.is_idle());
}

TEST_F(Scheduling, ACallerCannotClaimALaneAheadOfTheQueue) {
  const FakeJob caller;
  add({});
  EXPECT_FALSE(scheduler.claim(caller, now));
  run_all();
  EXPECT_EQ(scheduler.claim(caller, now), 0);
  EXPECT_FALSE(scheduler.claim(caller, now));
}

TEST_F(Scheduling, TheNextBatchIsFormedLateInTheRunningOneAndNoThirdIs) {
  scheduler = {1, true};
  const Time start = now;
  for (int i = 0; i < 24; ++i) add({.costs = &batching_pays});
  EXPECT_EQ(next().value().rows, 8);
  EXPECT_FALSE(next());
  now = scheduler.wake_time();
  EXPECT_GT(now - start, 600us);
  EXPECT_LT(now - start, 1200us);
  EXPECT_EQ(next().value().rows, 8);
  now += 1s;
  EXPECT_FALSE(next());
}

TEST_F(Scheduling, UnderRandomLoadEveryJobLeavesOnceOnALaneThatCanRunIt) {
  const Costs costs{{{1, {1e-3, 1e-3, 1.1e-3, 1.2e-3}}, {4, {1.5e-3, 1.8e-3}}, {8, {2e-3}}}};
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    scheduler = {4, true};
    dropped.clear();
    std::array<int, 4> depths{};
    std::size_t started = 0;
    for (int step = 0; step < 500 || !scheduler.is_idle(); ++step, now += 1us * (random() % 400)) {
      ASSERT_LT(step, 20000) << "jobs are stranded, with seed " << seed;
      if (step < 500) {
        add({random() % 2 == 0 ? "a" : "b", random() % 4 == 0 ? 1 + static_cast<int>(random() % 8) : 1,
             random() % 8 == 0, random() % 8 == 0 ? now + 3ms : never, &costs})
            .abandoned = random() % 16 == 0;
      }
      if (const auto lane = random() % 4; depths[lane] > 0) {
        --depths[lane];
        scheduler.finish(static_cast<int>(lane), now);
      }
      while (const auto batch = next()) {
        ASSERT_LE(++depths[batch->lane], 2);
        ASSERT_LE(batch->rows, 8);
        ASSERT_LT(batch->lane, costs.holding(batch->rows).lanes());
        for (const auto& job : batch->jobs) ASSERT_EQ(job->key, batch->jobs.front()->key);
        started += batch->jobs.size();
      }
    }
    EXPECT_EQ(started + dropped.size(), 500);
  }
}

}  // namespace
}  // namespace treadle::test
