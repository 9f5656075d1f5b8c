#include "strict_tensorrt.hpp"

#include <algorithm>
#include <array>

#include "breach.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "strict_context.hpp"
#include "treadle/errors.hpp"

namespace treadle::standin {
namespace {

namespace trt = backend::trt;

constexpr std::size_t header_bytes = 28;
constexpr char plan_end = ';';

int type_number(DType dtype) {
  // In the order of nvinfer1::DataType.
  constexpr std::array types{DType::float32, DType::float16,     DType::int8,     DType::int32, DType::boolean,
                             DType::uint8,   DType::float8_e4m3, DType::bfloat16, DType::int64};
  return static_cast<int>(std::ranges::find(types, dtype) - types.begin());
}

SimulatedCard& require_current_card() {
  require(SimulatedCard::current() != nullptr, "TensorRT is called with no card current");
  return *SimulatedCard::current();
}

/// Safe from any thread.
class StrictEngine final : public trt::Engine {
 public:
  explicit StrictEngine(std::shared_ptr<LoadedToy> loaded) : loaded_(std::move(loaded)), toy_(loaded_->toy) {
    const std::int64_t bytes = toy_.setting("weights", 256);
    try {
      weights_ = loaded_->card.allocate(device::Memory::card, bytes);
    } catch (const OutOfMemory&) {
      trt::throw_refusal("deserialising", "OutOfMemory (Requested size was " + std::to_string(bytes) + " bytes.)");
    }
    ++loaded_->probe.live_engines;
  }

  ~StrictEngine() override {
    loaded_->require_current();
    require(loaded_->contexts == 0, "an engine is destroyed before its contexts");
    --loaded_->probe.live_engines;
  }

  std::vector<trt::TensorInfo> tensors() override {
    attempt_tensorrt("tensors");
    std::vector<trt::TensorInfo> tensors;
    for (const auto* specs : {&toy_.inputs, &toy_.outputs}) {
      for (const TensorSpec& spec : *specs) {
        const bool aliases = &spec == &toy_.outputs.front() && toy_.setting("alias") != 0;
        tensors.push_back({spec.name, static_cast<int>(toy_.setting("type", type_number(spec.dtype))), spec.shape,
                           specs == &toy_.inputs, spec.name == toy_.shape_tensor, toy_.setting("vectorised") == 0,
                           aliases ? toy_.inputs.front().name : ""});
      }
    }
    // A builder does not keep the ONNX file's order.
    if (toy_.setting("built") != 0) std::ranges::sort(tensors, {}, &trt::TensorInfo::name);
    return tensors;
  }

  int profile_count() override { return static_cast<int>(toy_.profiles.size()); }

  ShapeRange profile_shape(const std::string& name, int profile) override {
    require(name != toy_.shape_tensor, "a shape tensor's values are asked for as a shape");
    attempt_tensorrt("profile_shape");
    return loaded_->range(name, profile);
  }

  ShapeRange profile_values(const std::string& name, int profile, std::size_t count) override {
    require(name == toy_.shape_tensor && count == 1, "values are asked of what is no such shape tensor");
    return loaded_->range(name, profile);
  }

  int aux_stream_count() override { return static_cast<int>(toy_.setting("aux")); }

  std::size_t device_memory_size(int profile) override {
    return loaded_->arena_bytes(loaded_->range(toy_.inputs.front().name, profile).max);
  }

  std::unique_ptr<trt::Context> create_context(bool specialised) override {
    loaded_->require_current();
    attempt_tensorrt("create_context");
    return make_strict_context(loaded_, specialised);
  }

  void load_kernels(std::string_view /*kernels*/) override {
    require(loaded_->contexts == 0, "kernels are loaded after a context was made");
  }

  std::string save_kernels() override { return ""; }

 private:
  std::shared_ptr<LoadedToy> loaded_;
  const Toy& toy_;
  device::Handle weights_;
};

}  // namespace

Probe& Probe::of(const std::string& description) {
  struct Probes {
    std::mutex mutex;
    std::map<std::string, Probe> by_description;
  };
  auto& probes = os::per_process<Probes>();
  const std::scoped_lock lock(probes.mutex);
  return probes.by_description[description];
}

const std::shared_ptr<StrictTensorRT>& StrictTensorRT::get() {
  static const auto* const library = new std::shared_ptr(std::make_shared<StrictTensorRT>());
  return *library;
}

void StrictTensorRT::install() {
  trt::set_provider([] { return get(); });
}

std::string StrictTensorRT::plan_of(const std::string& description, int minor) {
  return "ftrt" + std::string(20, '\0') + std::string{10, static_cast<char>(minor), 0, 0} + description + plan_end;
}

void StrictTensorRT::load_plugin_library(const std::filesystem::path& /*path*/) {
  require(++plugin_libraries == 1, "a plugin is registered twice");
}

std::unique_ptr<trt::Engine> StrictTensorRT::deserialize(std::string_view plan, bool allow_host_code) {
  SimulatedCard& card = require_current_card();
  attempt_tensorrt("deserialize");
  const auto refuse = [](std::string_view why) { trt::throw_refusal("deserialising", why); };
  if (!plan.starts_with("ftrt")) refuse("Magic tag does not match");
  if (plan.size() <= header_bytes || plan.back() != plan_end) refuse("Size specified in header does not match");
  if (!plan.starts_with(plan_of("", minor).substr(0, header_bytes))) refuse("Version tag does not match");

  const std::string description(plan.substr(header_bytes, plan.size() - header_bytes - 1));
  std::shared_ptr<LoadedToy> loaded(new LoadedToy{Toy(description), Probe::of(description), card, rtx});
  if (loaded->toy.setting("plugin") != 0 && plugin_libraries == 0) refuse("Cannot find plugin: Toy");
  if (loaded->toy.setting("host_code") != 0 && !allow_host_code) refuse("setEngineHostCodeAllowed is not set");
  loaded->probe.load_gate.pass();
  return std::make_unique<StrictEngine>(std::move(loaded));
}

std::string StrictTensorRT::build(const std::filesystem::path& onnx, const std::map<std::string, ShapeRange>& ranges,
                                  bool /*half*/) {
  std::ignore = require_current_card();
  ++builds;
  attempt_tensorrt("build");
  constexpr std::string_view opening = "<toy ";
  const std::string bytes = os::read_file(onnx);
  const std::size_t start = bytes.find(opening);
  if (start == std::string::npos || refuses_to_build) trt::throw_refusal("building the plan", "unsupported operator");

  std::string description = bytes.substr(start + opening.size(), bytes.find('>', start) - start - opening.size());
  for (const Toy toy(description); const TensorSpec& input : toy.inputs) {
    if (!std::ranges::contains(input.shape, -1)) continue;
    require(ranges.contains(input.name), "a dynamic input has no range");
    const ShapeRange& range = ranges.at(input.name);
    require(std::ranges::equal(range.min, range.opt, std::less_equal()) &&
                std::ranges::equal(range.opt, range.max, std::less_equal()) && range.min.size() == input.shape.size(),
            "a range is out of order");
    description += " " + range_setting(input.name, range);
  }
  return plan_of(description + " built=1" + (builds_wrongly ? " wrong=3" : ""), minor);
}

}  // namespace treadle::standin
