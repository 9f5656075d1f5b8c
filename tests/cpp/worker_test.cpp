// Isolated models, in a worker with a simulated card.
#include <csignal>
#include <fstream>
#include <numeric>
#include <set>

#include "os/files.hpp"
#include "os/socket.hpp"
#include "runtime/service.hpp"
#include "runtime/tuning/census.hpp"
#include "support.hpp"
#include "worker/channel.hpp"
#include "worker/client/doors.hpp"
#include "worker/recipe.hpp"

namespace treadle::test {
namespace {

TEST(Worker, ServesAnyShapeFromManyThreadsAndBatchesThem) {
  const Plan plan("series longest=4096");
  const Model model = isolate(plan, {.example = {ramp({1, 8})}});
  EXPECT_NE(worker_of(model), getpid());
  in_parallel(8, [&](int thread) {
    std::mt19937 random(thread);
    for (int call = 0; call < 40; ++call) {
      const Tensor x =
          ramp({1 + std::int64_t(random() % 20), call % 2 == 0 ? 8 : 1 + std::int64_t(random() % 4096)}, thread);
      ASSERT_TRUE(call % 3 == 0 ? answers(model.submit(x).get(), plan.toy, {x}) : serves(model, plan.toy, {x}));
    }
  });
  const Stats stats = model.stats();
  EXPECT_EQ(stats.requests, 8 * 40);
  EXPECT_GT(stats.graph_hits, 0);
  EXPECT_EQ(plan.probe.runs, 0);
}

TEST(Worker, AQueueLongerThanTheRingIsAnsweredInFull) {
  const Plan plan("affine max=64");
  const Model model = isolate(plan, {.max_queue = 10000});
  const pid_t worker = worker_of(model);
  kill(worker, SIGSTOP);
  std::vector<Future> futures;
  for (int i = 0; i < 6000; ++i) futures.push_back(model.submit(ramp({1, 4}, i)));
  kill(worker, SIGCONT);
  for (int i = 0; i < 6000; ++i) ASSERT_TRUE(answers(futures[i].get(), plan.toy, {ramp({1, 4}, i)}));
}

TEST(Worker, ErrorsKeepTheirClassAndText) {
  const Plan plan("affine");
  EXPECT_TRUE(fails<OutOfMemory>([&] { isolate(plan, {.memory_limit = 1}); }, {"toy.engine"}));
  EXPECT_TRUE(
      fails<ModelError>([] { std::ignore = load(scratch("none.engine"), {.isolated = true}); }, {"No such file"}));
  const Model model = isolate(plan);
  EXPECT_TRUE(fails<InvalidInput>([&] { std::ignore = model.submit(ramp({1, 5})); }, {"axis 1 is 5"}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model.warm_up({{1, 5}}); }, {"axis 1 is 5"}));
  model.close();
  EXPECT_TRUE(fails<Closed>([&] { model(ramp({1, 4})); }));
}

TEST(Worker, DeadlinesCancelsAndTheQueuesLimitHoldWhileItIsStopped) {
  const Plan plan("affine");
  const Model model = isolate(plan, {.max_queue = 3});
  const pid_t worker = worker_of(model);
  const Tensor x = ramp({1, 4});
  kill(worker, SIGSTOP);
  EXPECT_TRUE(fails<DeadlineExceeded>([&] { model(x, {.timeout = 20ms}); }));
  const Future cancelled = model.submit(x);
  const Future kept = model.submit(x);
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_TRUE(fails<Overloaded>([&] { model(x, {.wait = false}); }));
  kill(worker, SIGCONT);
  EXPECT_TRUE(answers(kept.get(), plan.toy, {x}));
  EXPECT_TRUE(serves(model, plan.toy, {x}));
}

TEST(Worker, CallersSeeOnlyADelayWhenItFaultsOrIsKilled) {
  const Plan plan("affine");
  const Plan other_plan("series");
  const Model model = isolate(plan);
  const Model other = isolate(other_plan);
  ASSERT_EQ(worker_of(model), worker_of(other));
  std::atomic<bool> is_over{false};
  in_parallel(9, [&](int thread) {
    for (int call = 0; thread > 0 && !is_over; ++call)
      ASSERT_TRUE(serves(thread % 2 == 0 ? model : other, plan.toy, {ramp({1, 4}, thread * 1000 + call % 900)}));
    if (thread > 0) return;
    for (const int signal : {SIGUSR1, SIGKILL, SIGTERM}) {
      replace_worker(model, signal);
      // Once this is answered, no suspect is left for the next signal to be blamed on.
      EXPECT_TRUE(serves(other, plan.toy, {ramp({1, 4})}) && serves(model, plan.toy, {ramp({1, 4})}));
      const std::uint64_t ended = model.stats().requests + other.stats().requests;
      EXPECT_TRUE(eventually([&] { return model.stats().requests + other.stats().requests > ended + 100; }));
    }
    is_over = true;
  });
  EXPECT_EQ(model.stats().failures + other.stats().failures, 0);
}

TEST(Worker, OnlyTheRequestsThatBringItDownFail) {
  const Plan plan("affine dies_at=-7");
  const Model model = isolate(plan);
  const pid_t worker = worker_of(model);
  const auto first_of = [](int i) { return i % 17 == 16 ? -7 : i; };
  kill(worker, SIGSTOP);
  std::vector<Future> futures;
  for (int i = 0; i < 40; ++i) futures.push_back(model.submit(ramp({1, 4}, first_of(i))));
  kill(worker, SIGCONT);
  for (int i = 0; i < 40; ++i) {
    EXPECT_TRUE(first_of(i) == i
                    ? answers(futures[i].get(), plan.toy, {ramp({1, 4}, i)})
                    : fails<DeviceLost>([&] { std::ignore = futures[i].get(); }, {"this request", "signal 9"}));
  }
  EXPECT_TRUE(eventually([&] { return model.healthy(); }));
  EXPECT_LE(model.stats().restarts, 4);
}

// Submits while the worker is stopped, to a model whose counts say that it is asked very often.
std::vector<Future> submit_in_a_throng(const Model& model, const std::vector<Tensor>& requests) {
  const Future first = model.submit(requests.front());
  std::ignore = first.get();
  runtime::Counters& counters = *first.completion()->counters();
  const pid_t worker = worker_of(model);
  kill(worker, SIGSTOP);
  std::this_thread::sleep_for(5ms);
  std::vector<Future> futures;
  counters.accepted += 100;
  for (const Tensor& request : requests) {
    counters.accepted += 1'000'000'000;
    counters.ended += 1'000'000'000;
    futures.push_back(model.submit(request));
  }
  counters.accepted -= 100;
  kill(worker, SIGCONT);
  return futures;
}

TEST(Worker, SmallRequestsInAThrongShareTheirTripsAndKeepTheirOwnAnswers) {
  const Plan plan("series");
  const Model model = isolate(plan);
  std::mt19937 random(3);
  std::vector<Tensor> requests;
  for (int i = 0; i < 600; ++i) requests.push_back(ramp({1 + std::int64_t(random() % 3), i % 50 < 40 ? 4 : 6}, i));
  const std::vector<Future> futures = submit_in_a_throng(model, requests);
  std::set<const void*> trips;
  for (std::size_t i = 0; i < futures.size(); ++i) {
    ASSERT_TRUE(answers(futures[i].get(), plan.toy, {requests[i]}));
    trips.insert(futures[i].get()[0].owner().get());
  }
  EXPECT_LT(trips.size(), futures.size() / 3);
  EXPECT_EQ(model.stats().pending, 0);
}

TEST(Worker, OfABundleOnlyTheRequestThatBringsItDownFails) {
  const Plan plan("affine dies_at=-7");
  const Model model = isolate(plan);
  std::vector<Tensor> requests;
  for (int i = 0; i < 100; ++i) requests.push_back(ramp({1, 4}, i == 80 ? -7 : i));
  const std::vector<Future> futures = submit_in_a_throng(model, requests);
  for (int i = 0; i < 100; ++i) {
    EXPECT_TRUE(i != 80 ? answers(futures[i].get(), plan.toy, {requests[i]})
                        : fails<DeviceLost>([&] { std::ignore = futures[i].get(); }, {"this request", "signal 9"}));
  }
  EXPECT_LE(model.stats().restarts, 2);
}

TEST(Worker, AModelThatMayNotBatchRefusesABundle) {
  const Plan plan("affine");
  const Model model = isolate(plan, {.batch = false});
  const Tensor x = ramp({2, 4});
  const Future bundle(model.state()->submit({.inputs = {x}, .callers = 2}));
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = bundle.get(); }, {"may not share"}));
}

TEST(Worker, AFrozenOneIsAskedHowItIsOnlyOnce) {
  const Plan plan("affine");
  const Model model = isolate(plan);
  const Model other = isolate(plan);
  const pid_t worker = worker_of(model);
  std::ignore = other(ramp({1, 4}));
  kill(worker, SIGSTOP);
  // With a wait for each, this would outlast the worker, which is replaced after 10 s of silence.
  for (int i = 0; i < 100; ++i) ASSERT_EQ((i % 2 == 0 ? model : other).stats().restarts, 0);
  EXPECT_EQ(other.stats().requests, 1);
  kill(worker, SIGCONT);
  EXPECT_TRUE(eventually([&] { return other.stats().batches == 1; }));
}

TEST(Worker, AModelThatBringsItDownAsItLoadsIsRefusedAndTheOthersCarryOn) {
  const Plan plan("affine");
  const Model model = isolate(plan);
  EXPECT_TRUE(fails<DeviceLost>([] { isolate(Plan("affine dies=1")); }, {"loading the model"}));
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
}

TEST(Worker, AModelComesBackFromARemovedFileButNeverFromAChangedOne) {
  const Plan removed("affine");
  const Plan changed("affine");
  const Model model = isolate(removed);
  const Model stale = isolate(changed);
  std::filesystem::remove(removed.path);
  write_file(changed.path, StrictTensorRT::plan_of("affine wrong=1"));
  replace_worker(model);
  EXPECT_TRUE(serves(model, removed.toy, {ramp({1, 4})}));
  EXPECT_TRUE(fails<Error>([&] { stale(ramp({1, 4})); }, {"has changed since it was loaded"}));
  EXPECT_FALSE(stale.healthy());
}

TEST(Worker, AShapeThatBecomesCommonGetsGraphs) {
  const Plan plan("series");
  const Model model = isolate(plan, {.example = {ramp({1, 8})}});
  const auto replays = [&] {
    const std::uint64_t before = model.stats().graph_hits;
    EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 11})}));
    return model.stats().graph_hits > before;
  };
  EXPECT_FALSE(replays());
  EXPECT_TRUE(eventually(replays));
}

TEST(Worker, TheCensusAsksForEachCommonShapeOnceAndStopsAtItsLimit) {
  runtime::Census census;
  int captures = 0;
  for (int shape = 0; shape < 100; ++shape) {
    for (int seen = 1; seen <= 3 * runtime::Census::common_count; ++seen) {
      EXPECT_FALSE(census.count("rare " + std::to_string(shape) + " " + std::to_string(seen)));
      if (!census.count(std::to_string(shape))) continue;
      EXPECT_EQ(captures++, shape);
      census.prepared();
    }
  }
  EXPECT_EQ(captures, runtime::Census::most_picked);
}

TEST(Worker, ATensorOnTheCardComesBackOnTheCard) {
  const Plan plan("affine");
  const Model model = isolate(plan);
  const Tensor x = ramp({2, 4});
  const Tensor given = to_card(x, SimulatedCard::get(0), nullptr);
  for (const Outputs& outputs : {model(given), model.submit(given).get()}) {
    EXPECT_EQ(outputs[0].place().card, 0);
    EXPECT_TRUE(same(to_host(outputs[0]), plan.toy({x})[0]));
  }
}

TEST(Worker, EachCardHasItsOwn) {
  const Plan plan("affine");
  const Model both = isolate(plan, {.devices = {"cuda:0", "cuda:1"}});
  const Model second = isolate(plan, {.devices = {"cuda:1"}});
  EXPECT_NE(worker_of(both), worker_of(second));
  EXPECT_TRUE(mentions(both.describe(), {"process " + std::to_string(worker_of(second))}));
  in_parallel(4, [&](int thread) { EXPECT_TRUE(serves(both, plan.toy, {ramp({1, 4}, thread)})); });
}

TEST(Worker, AClientThatSendsNonsenseHarmsNoOther) {
  using namespace treadle::worker;
  const Plan plan("affine");
  const Model model = isolate(plan);
  auto [ours, theirs] = os::socket_pair();
  auto rings = std::make_unique<os::SharedMemory>(Channel::memory_bytes);
  pass_to_worker(0, theirs, rings->file());
  theirs = {};
  std::atomic<int> ended{0};
  Channel channel(Channel::Side::client, std::move(ours), std::move(rings), [&](const Message& message) {
    if (message.header.kind == Kind::done || message.header.kind == Kind::released) ++ended;
  });
  const std::jthread reader([&] { channel.serve({}); });
  const os::SharedMemory slab(1 << 26);
  channel.send_file(1, slab.file());
  const Tensor recipe = pack(Recipe{plan.path, os::stamp_of(plan.path), "", "model", "", {.lanes = 1}}).front();
  std::memcpy(slab.data(), recipe.data(), recipe.bytes());
  channel.send({{.kind = Kind::open, .model = 5, .block = {1, 0, 1 << 14}}, {recipe.view()}});
  EXPECT_TRUE(eventually([&] { return ended == 1; }));

  std::mt19937_64 random(1);
  const auto any_of = [&](std::initializer_list<std::uint64_t> values) {
    return values.begin()[random() % values.size()];
  };
  constexpr int calls = 2000;
  for (std::uint64_t call = 1; call <= calls; ++call) {
    const std::array kinds{Kind::run, Kind::run, Kind::step, Kind::warm_up, Kind::report, Kind::example};
    const Extent block{any_of({1, 1, 1, 2}), any_of({call << 14, call << 14, 3, 1 << 26, ~0ULL - 255}),
                       any_of({0, 1 << 14, 1 << 26, ~0ULL})};
    const Shape shape{static_cast<std::int64_t>(any_of({0, 1, 1ULL << 20, 1ULL << 40})), 4};
    channel.send({{.kind = kinds[random() % kinds.size()],
                   .call = call,
                   .model = any_of({5, 5, 6}),
                   .step = random() % 2,
                   .deadline = static_cast<std::int64_t>(any_of({0, 1ULL << 63, ~0ULL >> 1})),
                   .block = block},
                  std::vector<TensorView>(random() % 3, {.shape = shape}),
                  std::string(random() % 20, '\xff')});
    channel.send({{.kind = Kind::cancel, .call = call}});
  }
  // A few are sound, and wait for room that they never get.
  EXPECT_TRUE(eventually([&] { return ended > calls * 9 / 10; }));
  channel.send({{.kind = Kind::run}, {{.shape = {-1}}}});
  EXPECT_TRUE(serves(model, plan.toy, {ramp({1, 4})}));
  EXPECT_EQ(model.stats().restarts, 0);
}

TEST(Worker, DamagedMessagesAndRingsAreRefusedOrReadWithinBounds) {
  using namespace treadle::worker;
  std::string sound;
  Message{{.kind = Kind::run}, {{.shape = {2, 3}}, {.shape = {}}}, "text"}.write_to(sound);
  EXPECT_EQ(Message::parse(sound).tensors[0].shape, (Shape{2, 3}));
  const std::vector<Tensor> recipe =
      pack(Recipe{.path = "/a", .options = {.pad = {{"x", 1}}, .shapes = {{"x", {{1}, {2}, {3}}}}}});
  EXPECT_EQ(unpack_recipe({{recipe[0].view()}}).options.shapes.at("x").max, Shape{3});

  std::mt19937 random(2);
  const auto damaged = [&](std::string bytes) {
    bytes[random() % bytes.size()] = static_cast<char>(random());
    return bytes.substr(0, bytes.size() - (random() % 4 == 0 ? random() % bytes.size() : 0));
  };
  const auto ring = std::make_unique<Ring>();
  int refusals = 0;
  for (int round = 0; round < 3000; ++round) {
    try {
      std::string bytes =
          damaged(round % 3 == 1 ? std::string(static_cast<char*>(recipe[0].data()), recipe[0].bytes()) : sound);
      if (round % 3 == 0) std::ignore = Message::parse(bytes);
      if (round % 3 == 1) std::ignore = unpack_recipe({{view(bytes, {std::ssize(bytes)})}});
      if (round % 3 != 2) continue;
      ring->written = ring->taken = ring->taken_seen = random();
      ASSERT_TRUE(ring->write(bytes));
      ring->taken += random() % 3;
      ASSERT_TRUE(ring->read(bytes));
      for (std::string_view rest = bytes; !rest.empty();) std::ignore = Ring::next_in(rest);
    } catch (const InvalidInput&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 500);
}

}  // namespace
}  // namespace treadle::test
