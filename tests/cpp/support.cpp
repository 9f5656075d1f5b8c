#include "support.hpp"

#include <unistd.h>

#include <array>
#include <fstream>

#include "core/numeric.hpp"
#include "worker/client.hpp"

namespace treadle::test {
namespace {

std::atomic<int> serial{0};

const std::filesystem::path& scratch_folder() {
  static const auto* const folder = [] {
    std::string name = std::filesystem::temp_directory_path() / "treadle-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    return new std::filesystem::path(name);
  }();
  return *folder;
}

std::string text_of(const Tensor& tensor) {
  return std::string(name_of(tensor.dtype())) + testing::PrintToString(tensor.shape()) + " " +
         testing::PrintToString(to_doubles(tensor));
}

Model load_on(Backend backend, const Plan& plan, LoadOptions options) {
  if (backend == Backend::onnx_runtime) {
    options.devices = {"cpu"};
    return load(write_onnx(plan.description), options);
  }
  if (backend != Backend::function) {
    options.graphs = backend == Backend::plan_with_graphs;
    return plan.load(options);
  }
  const auto function = [toy = plan.toy, &probe = plan.probe](std::span<const TensorView> inputs) {
    probe.runs_gate.pass();
    ++probe.runs;
    return toy.run(inputs);
  };
  return from_function(function, plan.toy.inputs, plan.toy.outputs, options);
}

}  // namespace

std::filesystem::path scratch(const std::string& name) {
  return scratch_folder() / (std::to_string(++serial) + "-" + name);
}

std::filesystem::path write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Plan::Plan(const std::string& toy_description)
    : description(toy_description + " id=" + std::to_string(++serial)),
      toy(description),
      probe(Probe::of(description)),
      path(write_file(scratch("toy.engine"), StrictTensorRT::plan_of(description))) {}

Model Plan::load(LoadOptions options) const {
  if (options.lanes == 0) options.lanes = 2;
  return treadle::load(path, options);
}

void PrintTo(Backend backend, std::ostream* out) {
  *out << std::array{"Function", "PlanWithGraphs", "PlanWithoutGraphs", "OnnxRuntime"}[static_cast<int>(backend)];
}

Served::Served(Backend backend, const std::string& toy_description, LoadOptions options)
    : Plan(toy_description), model(load_on(backend, *this, std::move(options))) {}

AssertionResult Served::serves(const std::vector<TensorView>& inputs) const { return test::serves(model, toy, inputs); }

SimulatedCard& fresh_card() {
  static std::atomic<int> last{1};
  return SimulatedCard::get(++last);
}

LoadOptions on(const SimulatedCard& card, LoadOptions options) {
  options.devices = {"cuda:" + std::to_string(card.ordinal())};
  return options;
}

Tensor ramp(Shape shape, int first) {
  Tensor tensor(DType::float32, std::move(shape));
  for (float& value : tensor.values<float>()) value = static_cast<float>(first++);
  return tensor;
}

Tensor to_card(const TensorView& tensor, SimulatedCard& card, void* stream) {
  device::Handle memory = card.allocate(device::Memory::card, tensor.bytes() + 1);
  card.submit({[memory, copy = Tensor::copy_of(tensor)] { std::memcpy(memory.get(), copy.data(), copy.bytes()); }},
              stream);
  TensorView there{memory.get(), tensor.dtype, tensor.shape, {}, {card.ordinal(), stream}};
  // As a framework's allocator does, keep the memory until the stream has passed its release.
  return {std::move(there), device::Handle(memory.get(), [&card, stream, memory](void*) {
            if (!card.has_faulted()) card.submit({[memory] {}}, stream);
          })};
}

Tensor to_host(const Tensor& tensor) {
  if (!tensor.place().on_card()) return tensor;
  SimulatedCard& card = SimulatedCard::get(tensor.place().card);
  Tensor copy(tensor.dtype(), tensor.shape());
  EXPECT_TRUE(card.holds(device::Memory::card, tensor.data(), tensor.bytes()));
  card.submit({[&] { std::memcpy(copy.data(), tensor.data(), copy.bytes()); }}, tensor.place().stream);
  card.drain(tensor.place().stream);
  return copy;
}

AssertionResult same(const Tensor& got, const Tensor& expected) {
  const Tensor here = to_host(got);
  if (identical(here, expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << text_of(here) << ", expected " << text_of(expected);
}

AssertionResult answers(const Outputs& got, const Toy& toy, const std::vector<TensorView>& inputs) {
  std::vector<Tensor> packed;
  for (const TensorView& input : inputs) packed.push_back(Tensor::copy_of(input));
  const std::vector<Tensor> expected = toy({packed.begin(), packed.end()});
  if (got.size() != expected.size()) return testing::AssertionFailure() << "got " << got.size() << " outputs";
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (got.name(i) != toy.outputs[i].name) return testing::AssertionFailure() << i << " is named " << got.name(i);
    if (AssertionResult result = same(got[i], expected[i]); !result) return result << " for " << got.name(i);
  }
  return testing::AssertionSuccess();
}

AssertionResult serves(const Model& model, const Toy& toy, const std::vector<TensorView>& inputs) {
  return answers(model(inputs), toy, inputs);
}

AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> phrases) {
  for (const std::string_view phrase : phrases) {
    if (text.find(phrase) == text.npos) return testing::AssertionFailure() << "no \"" << phrase << "\" in: " << text;
  }
  return testing::AssertionSuccess();
}

void in_parallel(int threads, const std::function<void(int)>& body) {
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads; ++thread) {
    running.emplace_back([&body, thread] {
      try {
        body(thread);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << thread << " threw: " << error.what();
      }
    });
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

Model isolate(const Plan& plan, LoadOptions options) {
  options.isolated = true;
  return plan.load(options);
}

pid_t worker_of(const Model& model) {
  const std::string text = model.describe();
  return std::stoi(text.substr(text.find("process ") + std::strlen("process ")));
}

void replace_worker(const Model& model, int signal) {
  const std::uint64_t before = model.stats().restarts;
  kill(worker_of(model), signal);
  ASSERT_TRUE(eventually([&] { return model.stats().restarts > before; }));
}

void expect_answers_after_queueing(const Model& model, const Plan& plan,
                                   const std::vector<std::vector<Tensor>>& requests) {
  Shut runs(plan.probe.runs_gate);
  std::vector<Future> futures;
  for (const auto& request : requests)
    futures.push_back(model.submit(std::vector<TensorView>(request.begin(), request.end())));
  runs.open();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_TRUE(answers(futures[i].get(), plan.toy, {requests[i].begin(), requests[i].end()})) << "request " << i;
  }
}

}  // namespace treadle::test

int main(int argc, char** argv) {
  using namespace treadle::test;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleTest(&argc, argv);
  // Death tests start this program again, and never get to tidy up: their folders go inside ours.
  setenv("TMPDIR", scratch_folder().c_str(), 1);
  setenv("TREADLE_CACHE", scratch("cache").c_str(), 1);
  setenv("TREADLE_ONNXRUNTIME", TREADLE_TEST_ONNXRUNTIME, 0);
  unsetenv("ORT_DISABLE_TELEMETRY");  // Treadle must see to that itself, or forked children hang.
  SimulatedCard::install();
  StrictTensorRT::install();
  treadle::worker::set_command({TREADLE_TEST_ENDINGS});
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(scratch_folder());
  return status;
}
