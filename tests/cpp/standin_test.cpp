// The stand-in must catch each breach, or the other suites would prove little.
#include "support.hpp"

namespace treadle::test {
namespace {

/// A context that is ready to run, driven by hand.
struct StandinDeathTest : testing::Test {
  std::unique_ptr<backend::trt::Context> ready_context(char* base) {
    auto made = engine->create_context(false);
    made->set_input_shape("x", {1, 4});
    made->set_tensor_address("x", base);
    made->set_tensor_address("y", base + 256);
    made->set_device_memory(memory + 512, made->update_device_memory_size());
    return made;
  }

  void run() {
    context->enqueue(stream.get());
    card.drain(stream.get());
  }

  void start_held_run() {
    plan.probe.runs_gate.shut();
    context->enqueue(stream.get());
  }

  device::Handle capture() {
    return card.capture(stream.get(), device::KernelOrder::as_launched, [&] { context->enqueue(stream.get()); });
  }

  SimulatedCard& card = SimulatedCard::get(0);
  device::Handle current = card.make_current();
  const device::Handle stream = card.create_stream(0);
  const device::Handle other_stream = card.create_stream(0);
  device::Handle block = card.allocate(device::Memory::card, 2048);
  char* const memory = static_cast<char*>(block.get());
  const Plan plan{"affine"};
  std::unique_ptr<backend::trt::Engine> engine =
      StrictTensorRT::get()->deserialize(StrictTensorRT::plan_of(plan.description), false);
  std::unique_ptr<backend::trt::Context> context = ready_context(memory);
};

TEST_F(StandinDeathTest, CatchesBadBuffers) {
  EXPECT_DEATH(context->set_tensor_address("x", nullptr), "null");
  EXPECT_DEATH(context->set_tensor_address("x", memory + 16), "misaligned");
  EXPECT_DEATH((context->set_tensor_address("y", memory + 2048), run()), "short");
  EXPECT_DEATH((context->set_tensor_address("y", memory), run()), "overlap");
  EXPECT_DEATH((context->set_device_memory(memory + 512, 8), run()), "too small");
  EXPECT_DEATH((block.reset(), run()), "freed");
}

TEST_F(StandinDeathTest, CatchesRunsThatOverlap) {
  EXPECT_DEATH((start_held_run(), context->enqueue(other_stream.get())), "two streams");
  EXPECT_DEATH((start_held_run(), ready_context(memory + 1024)->enqueue(other_stream.get())), "arena is shared");
  EXPECT_DEATH((start_held_run(), context->set_input_shape("x", {2, 4})), "changes shape while in flight");
}

TEST_F(StandinDeathTest, CatchesWrongLifetimesShapesAndCards) {
  EXPECT_DEATH(engine.reset(), "before its contexts");
  EXPECT_DEATH((start_held_run(), context.reset()), "destroyed while in flight");
  EXPECT_DEATH(context->set_input_shape("x", {9, 4}), "outside the profile");
  EXPECT_DEATH((current.reset(), run()), "not current");
  EXPECT_DEATH(context->enqueue(nullptr), "default stream");
}

TEST_F(StandinDeathTest, CatchesWrongGraphs) {
  EXPECT_DEATH(capture(), "plain run");
  run();
  const device::Handle graph = capture();
  EXPECT_DEATH((context->set_input_shape("x", {2, 4}), card.launch(graph.get(), stream.get())), "changed shape");
  EXPECT_DEATH((context.reset(), card.launch(graph.get(), stream.get())), "was destroyed");
}

}  // namespace
}  // namespace treadle::test
