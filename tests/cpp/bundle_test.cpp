// Small requests that come quickly go in bundles, and nobody can tell.
#include <cmath>
#include <deque>

#include "runtime/bundler.hpp"
#include "runtime/service.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

using runtime::Completion;

/// A bundler that wants every small request, in front of a model. One thread.
struct Bundled : Served {
  Bundled(Backend backend, const std::string& toy) : Served(backend, toy, {.lanes = 1, .max_batch = 32}) {}

  /// Sends them all while the model is held, and so in few bundles. Returns the positions of those that failed.
  std::vector<int> serve(const std::vector<Tensor>& items) {
    runtime::Service& service = *model.state();
    const auto specs = std::make_shared<const std::vector<TensorSpec>>(model.outputs());
    runtime::Bundler bundler({0, 0, 0}, {{0}, {0}}, specs, counters, [&](runtime::Order& order, bool) {
      ++trips;
      return service.submit(std::move(order));
    });
    Shut shut(probe.runs_gate);
    for (const Tensor& item : items) {
      runtime::Order order{.inputs = {item}, .ticket = service.admission().visit()};
      sent.push_back(bundler.add(order));
    }
    EXPECT_EQ(counters->accepted - counters->ended, items.size());
    for (std::size_t i = cancels_from; i < sent.size(); ++i) sent[i]->cancel();
    shut.open();
    model.close();
    std::vector<int> failed;
    for (int i = 0; i < std::ssize(items); ++i) {
      if (sent[i]->error()) failed.push_back(i);
      EXPECT_TRUE(sent[i]->error() || answers(sent[i]->outputs(), toy, {items[i]})) << i;
    }
    EXPECT_EQ(counters->failures, failed.size());
    EXPECT_EQ(model.stats().requests, 0) << "the members are counted, and not the bundles";
    return failed;
  }

  std::shared_ptr<runtime::Counters> counters = std::make_shared<runtime::Counters>();
  std::atomic<int> trips{0};
  std::vector<std::shared_ptr<Completion>> sent;
  std::size_t cancels_from = SIZE_MAX;
};

struct Bundles : testing::TestWithParam<Backend> {};

TEST_P(Bundles, RequestsOfAnyRowsAndLengthsGetTheirOwnAnswersThoughTheModelCloses) {
  Bundled bundled(GetParam(), "series max=32");
  std::mt19937 random(static_cast<int>(GetParam()));
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  std::vector<Tensor> items;
  for (int length = 4; items.size() < 300;) {
    if (up_to(20) == 1) length = up_to(5);
    items.push_back(ramp({up_to(up_to(10) == 1 ? 8 : 2), length}, static_cast<int>(items.size())));
  }
  EXPECT_TRUE(bundled.serve(items).empty());
  EXPECT_LT(bundled.trips, 60);
}

TEST_P(Bundles, OneRequestsNaNReachesNoOther) {
  Bundled bundled(GetParam(), "masked max=32");
  std::vector<Tensor> items(100);
  std::ranges::generate(items, [first = 0]() mutable { return ramp({1, 4}, first++); });
  items[40].values<float>().back() = NAN;
  items[99].values<float>().front() = INFINITY;
  EXPECT_TRUE(bundled.serve(items).empty());
}

// Where the machine is quick enough, most of these go in bundles.
TEST_P(Bundles, ALongMapIsCountedByItemAndFinishesWhatItTookBeforeAClose) {
  const int count = sanitised ? 500 : 20000;
  const Served served(GetParam(), "masked max=64", {.max_batch = 64});
  const auto item = [&](int number) {
    Tensor row = ramp({1, 4}, number);
    if (number == count - 3) row.values<float>().front() = NAN;
    return row;
  };
  Tensor frame;
  int given = 0;
  int taken = 0;
  const auto next = [&]() -> std::optional<Inputs> {
    if (given == count) served.model.close();
    return frame = item(given++);
  };
  const auto sink = [&](const Outputs& outputs) { ASSERT_TRUE(answers(outputs, served.toy, {item(taken++)})); };
  EXPECT_TRUE(fails<Closed>([&] { served.model.map(next, sink); }));
  EXPECT_EQ(taken, count);
  const Stats stats = served.model.stats();
  EXPECT_EQ(stats.requests, count);
  EXPECT_EQ(stats.failures + stats.pending, 0);
}

INSTANTIATE_TEST_SUITE_P(Backends, Bundles,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

TEST(Bundle, OnlyTheRequestThatTheModelRefusesFails) {
  Bundled bundled(Backend::function, "lookup max=32");
  std::vector<Tensor> items;
  for (int i = 0; i < 100; ++i)
    std::ranges::fill(items.emplace_back(DType::int64, Shape{1, 4}).values<std::int64_t>(), i == 50 ? 10 : i % 10);
  EXPECT_EQ(bundled.serve(items), std::vector{50});
}

TEST(Bundle, OneWhoseRequestsAreAllCancelledDoesNotRun) {
  Bundled bundled(Backend::function, "affine max=32");
  bundled.cancels_from = 1;
  EXPECT_EQ(bundled.serve(std::vector(100, ramp({1, 4}))).size(), 99);
  EXPECT_LE(bundled.model.stats().rows, 33) << "only the first batch had started";
}

TEST(Bundle, ALargerResultThatIsKeptKeepsNoOther) {
  Bundled bundled(Backend::function, "affine max=32 width=256");
  EXPECT_TRUE(bundled.serve(std::vector(33, ramp({1, 256}))).empty());
  EXPECT_EQ(bundled.trips, 2);
  EXPECT_EQ(bundled.sent.back()->outputs()[0].owner().use_count(), 1);
}

TEST(Bundle, OneThatTheModelRefusesIsSentApart) {
  Bundled bundled(Backend::function, "mixing max=32");
  std::vector<Tensor> items(50);
  std::ranges::generate(items, [first = 0]() mutable { return ramp({1, 4}, first++); });
  EXPECT_TRUE(bundled.serve(items).empty());
}

TEST(Bundle, OneThatFailsOrGivesNaNIsSentApart) {
  // A row of -1 fails its batch, and one of -2 spoils it.
  const auto function = [](std::span<const TensorView> inputs) {
    Tensor y = Tensor::copy_of(inputs.front());
    if (std::ranges::contains(y.values<float>(), -1)) throw ModelError("minus one");
    if (std::ranges::contains(y.values<float>(), -2)) std::ranges::fill(y.values<float>(), NAN);
    return std::vector{y};
  };
  std::deque<std::function<void()>> trips;
  const auto send = [&](runtime::Order& order, bool /*is_suspect*/) {
    auto trip = std::make_shared<runtime::Completion>();
    trips.emplace_back([=, x = Tensor::copy_of(order.inputs.front())] {
      try {
        trip->succeed({nullptr, function({{x.view()}})});
      } catch (const ModelError&) {
        trip->fail(std::current_exception());
      }
    });
    return trip;
  };
  const auto door = std::make_shared<runtime::Admission>("door");
  runtime::Bundler bundler(runtime::Bundler::for_callers, {{0}, {0}}, nullptr, std::make_shared<runtime::Counters>(),
                           send);
  std::vector<float> values(200);
  std::ranges::iota(values, 0);
  values[100] = -1;
  values[150] = -2;
  std::vector<Future> futures;
  for (const float& value : values) {
    runtime::Order order{.inputs = {view(std::span(&value, 1), {1})}, .ticket = door->visit()};
    futures.emplace_back(bundler.add(order));
  }
  EXPECT_LT(trips.size(), 30);
  EXPECT_TRUE(futures[101].cancel());
  for (; !trips.empty(); trips.pop_front()) trips.front()();
  ASSERT_TRUE(door->wait_until_empty(Clock::now()));
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = futures[100].get(); }, {"minus one"}));
  EXPECT_TRUE(std::isnan(futures[150].get()[0].values<float>()[0]));
  for (int i = 0; i < 200; ++i) {
    if (values[i] < 0 || i == 101) continue;
    EXPECT_EQ(futures[i].get()[0].values<float>()[0], values[i]);
  }
}

}  // namespace
}  // namespace treadle::test
