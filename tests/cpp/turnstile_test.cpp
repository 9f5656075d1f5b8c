// The line for the GIL lets everybody through, whatever the others do.
#include "os/turnstile.hpp"

#include "support.hpp"

namespace treadle::test {
namespace {

TEST(Turnstile, NobodyIsStrandedByThoseWhoNeverLeaveOrLeaveLate) {
  os::Turnstile turnstile;
  std::atomic<int> turns{0};
  in_parallel(24, [&](int thread) {
    std::mt19937 random(thread);
    for (int round = 0; round < 300; ++round) {
      turnstile.pass([&] {
        if (random() % 50 == 0) std::this_thread::sleep_for(1ms);
        ++turns;
      });
      if (random() % 20 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
      if (random() % 3 != 0) turnstile.leave();
    }
  });
  EXPECT_EQ(turns, 7200);
}

TEST(Turnstile, ThoseInLineGetThroughWhenTurnsGrowLong) {
  constexpr int threads = 16;
  os::Turnstile turnstile;
  std::mutex lock;
  int turns = 0;
  std::atomic<int> served{0};
  in_parallel(threads, [&](int) {
    for (int long_turns = 0; served < threads;) {
      turnstile.pass([&] { lock.lock(); });
      if (++turns > 2000) {
        std::this_thread::sleep_for(110us);
        if (++long_turns == 3) ++served;
      }
      lock.unlock();
      turnstile.leave();
      std::this_thread::sleep_for(10us);  // The mutex is not fair.
    }
  });
  EXPECT_EQ(served, threads);
}

}  // namespace
}  // namespace treadle::test
