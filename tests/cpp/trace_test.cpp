// The trace, and the busy time and overlap in Stats.
#include <cstdlib>
#include <fstream>
#include <map>

#include "runtime/busy_clock.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

TEST(BusyClock, CountsTheUnionOfRandomSpells) {
  std::mt19937 random(1);
  runtime::BusyClock clock;
  Time now = Clock::now();
  Duration expected{};
  for (int step = 0, running = 0; step < 2000 || running > 0; ++step) {
    const std::chrono::microseconds passed(random() % 1000);
    now += passed;
    if (running > 0) expected += passed;
    const bool enters = step < 2000 && (running == 0 || random() % 5 < 2);
    enters ? clock.enter(now) : clock.leave(now);
    running += enters ? 1 : -1;
  }
  EXPECT_EQ(clock.total(), expected);
}

TEST(Overlap, IsOneForALoneCallerAndMoreWhileLanesAreHeldTogether) {
  for (const Backend backend : {Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs}) {
    const Served served(backend, "affine max=1", {.batch = false, .lanes = 2});
    EXPECT_EQ(served.model.stats().busy_seconds, 0);
    for (int call = 0; call < 20; ++call) ASSERT_TRUE(served.serves({ramp({1, 4})}));
    const Stats alone = served.model.stats();
    EXPECT_NEAR(alone.busy_seconds, alone.run_seconds, 21e-6);
    EXPECT_LT(alone.busy_share, 1);
    EXPECT_EQ(alone.batch_sizes[0], 20);

    Shut shut(served.probe.runs_gate);
    const std::array futures{served.model.submit(ramp({1, 4})), served.model.submit(ramp({1, 4}))};
    ASSERT_TRUE(shut.holds(2));
    std::this_thread::sleep_for(20ms);
    shut.open();
    for (const Future& future : futures) std::ignore = future.get();
    const Stats together = served.model.stats();
    EXPECT_GT(together.busy_seconds, 0.019);
    EXPECT_GT(together.run_seconds - together.busy_seconds, 0.019);
    EXPECT_GT(together.overlap, 1);
  }
}

TEST(Trace, ALanesBatchesAreTimedByTheCardAndLieWithinTheirRequestsRuns) {
  for (const Backend backend : {Backend::plan_with_graphs, Backend::plan_without_graphs}) {
    const std::filesystem::path path = scratch("trace.json");
    setenv("TREADLE_TRACE", path.c_str(), 1);
    const Served served(backend, "affine max=1");
    for (int call = 0; call < 10; ++call) EXPECT_TRUE(served.serves({ramp({1, 4})}));
    unsetenv("TREADLE_TRACE");
    served.model.close();

    std::map<std::string, std::vector<std::pair<double, double>>> spans;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::array<char, 16> name{};
      double start = 0;
      double length = 0;
      if (std::sscanf(line.c_str(), R"({"ph":"X","name":"%15[a-z]","pid":%*d,"tid":%*d,"ts":%lf,"dur":%lf)",  // NOLINT
                      name.data(), &start, &length) != 3)
        continue;
      spans[name.data()].emplace_back(start, start + length);
      if (std::string_view(name.data()) == "batch") {
        EXPECT_TRUE(mentions(line, {R"("clock":"card")"}));
      }
    }
    for (const char* name : {"upload", "wait", "run", "return", "batch"}) ASSERT_EQ(spans[name].size(), 10) << name;
    std::ranges::sort(spans["run"]);
    for (int call = 0; call < 10; ++call) {
      EXPECT_GE(spans["batch"][call].first, spans["run"][call].first - 0.01);
      EXPECT_LE(spans["batch"][call].second, spans["run"][call].second + 0.01);
    }
  }
}

}  // namespace
}  // namespace treadle::test
