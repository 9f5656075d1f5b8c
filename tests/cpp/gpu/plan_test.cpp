// The plan or ONNX file that $TREADLE_TEST_PLAN names, which must take a single input, with an extent of 1 wherever
// that varies.
#include "../child_process.hpp"
#include "../endings.hpp"
#include "card.hpp"
#include "core/numeric.hpp"
#include "os/environment.hpp"

namespace treadle::test {
namespace {

struct RealPlan : FirstCard {
  void SetUp() override {
    if (path.empty()) GTEST_SKIP() << "TREADLE_TEST_PLAN is not set";
    FirstCard::SetUp();
  }

  const std::string path = os::environment("TREADLE_TEST_PLAN");
};

TEST_F(RealPlan, PointersOnTheCardGiveTheAnswersOfHostMemory) {
  const Model model = load(path, {.devices = {"cuda:0"}, .lanes = 2, .max_batch = 4});
  const Tensor zeros = zeros_for(model).front();
  std::vector<std::pair<Tensor, Future>> requests;
  for (int request = 0; request < 16; ++request) {
    std::vector<double> values(zeros.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>((i + 1) * (request + 1) % 17) / 17;
    const Tensor x = from_doubles(values, zeros.dtype(), zeros.shape());
    // Nothing waits for the upload: only the stream's order makes the input right.
    const device::Handle there =
        sources.emplace_back(place(device::Memory::card, {static_cast<char*>(x.data()), x.bytes()}));
    requests.emplace_back(x, model.submit(TensorView{there.get(), x.dtype(), x.shape(), {}, {0, stream.get()}}));
  }
  for (const auto& [x, future] : requests) {
    const Outputs expected = model(x);
    const Outputs outputs = future.get();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ASSERT_EQ(outputs[i].place().card, 0);
      const std::string bytes = fetch(outputs[i].data(), outputs[i].bytes());
      const Tensor got = Tensor::copy_of({bytes.data(), outputs[i].dtype(), outputs[i].shape()});
      EXPECT_LE(distance(got, expected[i]), 0.02 * magnitude(expected[i])) << outputs.name(i);
    }
  }
}

// $TREADLE_TEST_RUNS times each, or once: every run starts CUDA and loads the plan.
TEST_F(RealPlan, EveryEndingIsSilentAndKeepsItsStatus) {
  const std::string runs = os::environment("TREADLE_TEST_RUNS");
  for (int run = 0; run < (runs.empty() ? 1 : std::stoi(runs)); ++run) {
    for (const Manner& manner : manners) {
      std::vector<std::string> command = own_command;
      command.push_back(std::string("--end=") + manner.name);
      EXPECT_EQ(run_child(command), Ending{manner.status}) << manner.name;
    }
  }
}

}  // namespace
}  // namespace treadle::test
