// Ten times what the queue holds, while the model is stuck: so a refusal that returns has not waited for it.
#include <malloc.h>

#include "support.hpp"

namespace treadle::test {
namespace {

// The simulated card's memory is the heap's too. A sanitizer's heap is its own, and reads as empty here.
std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

struct Overload : testing::TestWithParam<Backend> {
  static constexpr int places = 16;
  static constexpr int threads = 4;
  static constexpr std::int64_t width = sanitised ? 1024 : 65536;

  // Offers each thread's share, and says how many were let in. Every one of those gets a callback.
  int flood(const CallOptions& options) {
    std::atomic<int> admitted{0};
    in_parallel(threads, [&](int thread) {
      for (int i = 0; i < 10 * places / threads; ++i) {
        try {
          served.model.submit(inputs[thread], options).then([this, thread](const Future& done) {
            EXPECT_TRUE(answers(done.get(), served.toy, {inputs[thread]}));
            ++called_back;
          });
          ++admitted;
        } catch (const Overloaded&) {
          EXPECT_FALSE(options.wait);
        }
      }
    });
    return admitted;
  }

  SimulatedCard& card = fresh_card();
  const Served served{
      GetParam(), "affine max=1 width=" + std::to_string(width),
      GetParam() == Backend::function ? LoadOptions{.max_queue = places} : on(card, {.max_queue = places})};
  const std::array<Tensor, threads> inputs{ramp({1, width}, 0), ramp({1, width}, 1), ramp({1, width}, 2),
                                           ramp({1, width}, 3)};
  std::atomic<int> called_back{0};
};

TEST_P(Overload, AFloodIsRefusedInFlatMemoryAndAllThatIsAdmittedIsAnswered) {
  const std::size_t before = heap_in_use();
  // A request's input and result, pinned and on the card, in pools that double.
  const std::size_t cap = 2 * 4 * places * inputs[0].bytes() + (8 << 20);
  card.set_capacity(card.used(device::Memory::card) + cap / 2);
  for (int round = 1; round <= 3; ++round) {
    {
      const Shut runs(served.probe.runs_gate);
      EXPECT_EQ(flood({.wait = false}), places);
      EXPECT_LT(heap_in_use(), before + cap);
    }
    ASSERT_TRUE(eventually([&] { return called_back == round * places; }));
  }
}

TEST_P(Overload, CallersWhoWaitAreAllAnsweredWithinTheSameMemory) {
  card.set_capacity(card.used(device::Memory::card) + 4 * places * inputs[0].bytes() + (4 << 20));
  EXPECT_EQ(flood({}), 10 * places);
  ASSERT_TRUE(eventually([&] { return called_back == 10 * places; }));
}

TEST(CallbackOverload, AStuckCallbackHoldsBackCallersWhoseResultsAreLarge) {
  // Never written to, so they take no memory.
  const auto vast = [](std::span<const TensorView>) { return std::vector{Tensor(DType::uint8, {128 << 20})}; };
  const Model model =
      from_function(vast, {{"x", DType::float32, {1}}}, {{"y", DType::uint8, {128 << 20}}}, {.batch = false});
  Gate gate;
  Shut callbacks(gate);
  std::atomic<int> added{0};
  std::atomic<int> called{0};
  const std::jthread caller([&] {
    for (; added < 12; ++added) {
      const Future future = model.submit(ramp({1}));
      std::ignore = future.get();
      future.then([&](const Future&) {
        gate.pass();
        ++called;
      });
    }
  });
  // One is running, and nine are just over 1 GiB.
  EXPECT_TRUE(eventually([&] { return added >= 9; }));
  std::this_thread::sleep_for(50ms);
  EXPECT_LE(added, 10);
  callbacks.open();
  EXPECT_TRUE(eventually([&] { return called == 12; }));
}

INSTANTIATE_TEST_SUITE_P(Backends, Overload,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
