// Seeded mixtures of shapes, callers, cancels and closes, each answer compared with the model run alone.
#include <deque>
#include <mutex>

#include "support.hpp"

namespace treadle::test {
namespace {

/// A model that is replaced and closed under its callers. Safe from any thread.
class Replaced {
 public:
  Replaced(Backend backend, std::string toy, LoadOptions options)
      : backend_(backend), toy_(std::move(toy)), options_(std::move(options)) {}

  std::shared_ptr<const Served> get() {
    const std::scoped_lock lock(mutex_);
    return current_;
  }

  void replace() {
    auto served = std::make_shared<const Served>(backend_, toy_, options_);
    {
      const std::scoped_lock lock(mutex_);
      served.swap(current_);
    }
    served->model.close();
    EXPECT_EQ(served->probe.live_engines, 0);
    // A caller whose request was just refused may still be counting it.
    EXPECT_TRUE(eventually([&] { return served->model.stats().pending == 0; }));
  }

 private:
  Backend backend_;
  std::string toy_;
  LoadOptions options_;
  std::mutex mutex_;
  std::shared_ptr<const Served> current_ = std::make_shared<const Served>(backend_, toy_, options_);
};

/// One thread.
class RandomCaller {
 public:
  RandomCaller(unsigned seed, bool has_card) : random_(seed), has_card_(has_card) {}

  void act(const std::shared_ptr<const Served>& served) {
    const Tensor x = ramp({one_in(8) ? 1 + below(12) : 1, one_in(2) ? 4 : 1 + below(32)}, below(100000));
    const Tensor given = has_card_ && one_in(4) ? to_card(x, SimulatedCard::get(0), stream_.get()) : x;
    CallOptions options{.priority = one_in(5) ? below(3) - 1 : 0, .wait = !one_in(5)};
    if (one_in(6)) options.timeout = 1us * below(2000);
    Pending request{served, x, options};
    if (one_in(3)) return expect_fair_end(request, [&] { return served->model(given, options); });
    try {
      request.future = served->model.submit(given, options);
    } catch (const Error&) {
      return expect_fair_end(request, []() -> Outputs { throw; });
    }
    request.cancelled = one_in(5) && request.future->cancel();
    request.future->then([callbacks = callbacks_](const Future&) { ++*callbacks; });
    ++submitted_;
    pending_.push_back(std::move(request));
    collect(below(12));
  }

  /// Returns how many answers it got.
  int finish() {
    collect(0);
    EXPECT_TRUE(eventually([&] { return *callbacks_ >= submitted_; }));
    EXPECT_EQ(*callbacks_, submitted_);
    return answered_;
  }

 private:
  struct Pending {
    std::shared_ptr<const Served> served;
    Tensor x;
    CallOptions options;
    std::optional<Future> future;
    bool cancelled = false;
  };

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int odds) { return below(odds) == 0; }

  void collect(std::size_t leave) {
    for (; pending_.size() > leave; pending_.pop_front()) {
      expect_fair_end(pending_.front(), [&] { return pending_.front().future->get(); });
    }
  }

  // The right answer, or an error that the caller gave cause for.
  void expect_fair_end(const Pending& request, const std::function<Outputs()>& end) {
    try {
      EXPECT_TRUE(answers(end(), request.served->toy, {request.x}));
      EXPECT_FALSE(request.cancelled);
      ++answered_;
    } catch (const Cancelled&) {
      EXPECT_TRUE(request.cancelled);
    } catch (const DeadlineExceeded&) {
      EXPECT_TRUE(request.options.timeout);
    } catch (const Overloaded&) {
      EXPECT_FALSE(request.options.wait || request.future);
    } catch (const Closed&) {
      EXPECT_FALSE(request.served->model.healthy() || request.future);
    }
  }

  std::mt19937 random_;
  bool has_card_;
  device::Handle stream_ = SimulatedCard::get(0).create_stream(0);
  std::deque<Pending> pending_;
  std::shared_ptr<std::atomic<int>> callbacks_ = std::make_shared<std::atomic<int>>(0);
  int submitted_ = 0;
  int answered_ = 0;
};

struct RandomUse : testing::TestWithParam<std::tuple<Backend, unsigned>> {};

TEST_P(RandomUse, EveryRequestEndsOnceWithItsOwnAnswerOrAnErrorItGaveCauseFor) {
  const Backend backend = std::get<0>(GetParam());
  // --gtest_shuffle with --gtest_random_seed explores further.
  const unsigned seed =
      std::get<1>(GetParam()) + (GTEST_FLAG_GET(shuffle) ? 6 * testing::UnitTest::GetInstance()->random_seed() : 0);
  const bool has_card = backend == Backend::plan_with_graphs || backend == Backend::plan_without_graphs;
  LoadOptions options{.max_queue = seed % 2 == 0 ? 12U : 0U, .lanes = 1 + static_cast<int>(seed % 2), .max_batch = 4};
  if (seed % 3 == 1) options.pad = {{"x", 0}};
  if (seed % 3 == 2 && has_card) options.devices = {"cuda:0", "cuda:1"};
  Replaced model(backend, seed % 2 == 0 ? "series max=4" : "shorten max=4", options);

  std::atomic<int> answered{0};
  std::atomic<int> acts{0};
  constexpr int callers = 6;
  constexpr int acts_each = sanitised ? 60 : 300;
  std::atomic<bool> replaced{false};
  in_parallel(callers + 1, [&](int thread) {
    if (thread == callers) {
      EXPECT_TRUE(eventually([&] { return acts > callers * acts_each / 3; }));
      EXPECT_NO_THROW(model.get()->model.warm_up({{1, 9}}));
      EXPECT_NO_THROW(model.replace());
      replaced = true;
      return;
    }
    RandomCaller caller(100 * seed + thread, has_card);
    for (int act = 0; act < acts_each || !replaced; ++act, ++acts) caller.act(model.get());
    answered += caller.finish();
  });
  EXPECT_GT(answered, acts / 4);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomUse,
                         testing::Combine(testing::Values(Backend::function, Backend::plan_with_graphs,
                                                          Backend::plan_without_graphs, Backend::onnx_runtime),
                                          testing::Range(0U, 3U)),
                         [](const auto& test) {
                           return testing::PrintToString(std::get<0>(test.param)) +
                                  std::to_string(std::get<1>(test.param));
                         });

}  // namespace
}  // namespace treadle::test
