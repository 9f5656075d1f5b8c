#include "backend/tensorrt/engine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "backend/cache.hpp"
#include "backend/tensorrt/executor.hpp"
#include "core/digest.hpp"
#include "core/layout.hpp"
#include "os/process.hpp"
#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::trt {
namespace {

TensorSpec spec_of(const TensorInfo& tensor) {
  // In the order of nvinfer1::DataType.
  constexpr std::array types{DType::float32, DType::float16,     DType::int8,     DType::int32, DType::boolean,
                             DType::uint8,   DType::float8_e4m3, DType::bfloat16, DType::int64};
  if (static_cast<std::size_t>(tensor.type) >= types.size()) {
    throw ModelError(
        fmt::format("'{}' holds 4-bit values or scales; build the plan with a wider type there", tensor.name));
  }
  if (!tensor.linear) {
    throw ModelError(
        fmt::format("'{}' has a vectorised format; build the plan with linear inputs and outputs", tensor.name));
  }
  return {tensor.name, types[tensor.type], tensor.shape};
}

std::string explain_refusal(Library& library, std::string_view plan, const std::string& card,
                            const std::string& reason) {
  const std::string running = library.version();
  const std::string builder = builder_of(plan);
  const auto mentions = [&](std::string_view words) { return reason.contains(words); };
  std::string cause =
      fmt::format("it is cut off or damaged, or was built by another release or for another card than this {}", card);
  std::string remedy = "copy it again, build it again here, or load the ONNX file";
  if (builder.empty()) {
    cause = "it does not look like a plan";
  } else if (!running.starts_with(builder)) {
    cause = fmt::format("it was built by {}, and a plan loads only in the version that built it", builder);
    remedy = "build it again here, or load the ONNX file";
  } else if (mentions("lugin")) {
    cause = "it needs a plugin that is not loaded";
    remedy = "name the plugin's library in `plugins`";
  }
  if (mentions("host code") || mentions("HostCode")) {
    cause = "it carries code to run on the host";
    remedy = "if you trust the file, set `allow_host_code`";
  }
  return fmt::format("{} cannot load this plan: {}; {} ({})", running, cause, remedy, reason);
}

// What a TensorRT-RTX context takes is nearly all CUDA streams, eight for each of the host's cores, whatever the plan.
std::shared_ptr<device::Footprint> footprint_of_contexts(bool is_rtx, int card) {
  using device::Footprint;
  if (!is_rtx) return std::make_shared<Footprint>(Footprint::Afterwards::freed);
  struct Shared {
    std::mutex mutex;
    std::map<int, std::shared_ptr<Footprint>> by_card;
  };
  // A quarter more than they were seen to take.
  const std::size_t ceiling = std::max(8U, std::thread::hardware_concurrency()) * (std::size_t{6} << 20);
  auto& shared = os::per_process<Shared>();
  const std::scoped_lock lock(shared.mutex);
  return shared.by_card.try_emplace(card, std::make_shared<Footprint>(Footprint::Afterwards::recycled, ceiling))
      .first->second;
}

class PlanEngine final : public CardEngine {
 public:
  PlanEngine(std::shared_ptr<Library> library, const ModelFile& plan, const LoadOptions& options,
             device::Budget& budget)
      : library_(std::move(library)),
        weights_(budget.charge(plan.bytes.size())),
        cache_(options.cache),
        loaded_{.budget = budget} {
    const std::string card = budget.device().name();
    try {
      loaded_.engine = library_->deserialize(plan.bytes, options.allow_host_code);
    } catch (const ModelError& error) {
      throw ModelError(explain_refusal(*library_, plan.bytes, card, error.what()));
    }
    loaded_.facts.backend = fmt::format("{} through {}", library_->version(), library_->route());
    loaded_.is_rtx = library_->version().starts_with("TensorRT-RTX");
    loaded_.context_footprint = footprint_of_contexts(loaded_.is_rtx, budget.device().ordinal());
    // There, a kernel that starts early can give wrong values when other work shares the card.
    if (loaded_.is_rtx && card.ends_with("sm_90")) loaded_.kernel_order = device::KernelOrder::strict;
    loaded_.facts.metadata = plan.metadata;
    read_signature(plan.order);
    kernels_key_ = fmt::format("{} {} {}", digest(plan.bytes), library_->version(), card);
    if (const auto kernels = cache_.find("kernels", kernels_key_)) {
      loaded_.engine->load_kernels(*kernels);
      kernel_bytes_ = kernels->size();
    }
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return loaded_.facts; }
  [[nodiscard]] std::unique_ptr<Executor> make_executor() override { return trt::make_executor(loaded_); }

  // A graph of a model with shape tensors refers to host memory that the next shape replaces.
  [[nodiscard]] bool compiles_for_each_shape() const noexcept override {
    const auto varies = [](const TensorInfo& input) { return std::ranges::contains(input.shape, -1); };
    return loaded_.is_rtx && std::ranges::any_of(loaded_.inputs, varies) &&
           std::ranges::none_of(loaded_.inputs, &TensorInfo::on_host) &&
           std::ranges::none_of(loaded_.outputs, &TensorInfo::on_host);
  }

  [[nodiscard]] std::size_t context_bytes() const override { return loaded_.context_footprint->bytes(); }
  [[nodiscard]] device::KernelOrder kernel_order() const noexcept override { return loaded_.kernel_order; }

  void settle() override {
    // A model that is never quiet compiles them again at its next load.
    const std::unique_lock quiet(loaded_.kernels_in_use, std::chrono::system_clock::now() + std::chrono::seconds(1));
    if (!quiet) return;
    const std::string kernels = loaded_.engine->save_kernels();
    // They grow with every shape ever seen, and each load reads them all.
    constexpr std::size_t most_bytes = std::size_t{256} << 20;
    if (kernels.size() > kernel_bytes_.exchange(kernels.size()) && kernels.size() < most_bytes)
      cache_.store("kernels", kernels_key_, kernels);
  }

 private:
  void read_signature(const std::vector<std::string>& order) {
    Engine& engine = *loaded_.engine;
    Signature& signature = loaded_.facts.signature;
    std::vector<TensorInfo> tensors = engine.tensors();
    std::ranges::stable_sort(tensors, {},
                             [&](const TensorInfo& tensor) { return std::ranges::find(order, tensor.name); });
    for (TensorInfo& tensor : tensors) {
      (tensor.is_input ? signature.inputs : signature.outputs).push_back(spec_of(tensor));
      (tensor.is_input ? loaded_.inputs : loaded_.outputs).push_back(std::move(tensor));
    }
    signature.profiles.resize(engine.profile_count());
    for (int index = 0; Profile& profile : signature.profiles) {
      for (const TensorInfo& input : loaded_.inputs) {
        const bool is_dynamic = std::ranges::contains(input.shape, -1);
        profile.shapes.push_back(is_dynamic ? engine.profile_shape(input.name, index)
                                            : ShapeRange{input.shape, input.shape, input.shape});
        profile.values.emplace_back();
        if (input.on_host) profile.values.back() = engine.profile_values(input.name, index, volume(input.shape));
      }
      ++index;
    }
  }

  std::shared_ptr<Library> library_;
  device::Handle weights_;
  Cache cache_;
  LoadedPlan loaded_;
  std::string kernels_key_;
  std::atomic<std::size_t> kernel_bytes_{0};
};

}  // namespace

void load_plugins(Library& library, const std::vector<std::filesystem::path>& paths) {
  // TensorRT's registry is not thread safe, and refuses a library twice.
  struct Loaded {
    std::mutex mutex;
    std::set<std::filesystem::path> paths;
  };
  auto& loaded = os::per_process<Loaded>();
  const std::scoped_lock lock(loaded.mutex);
  for (const std::filesystem::path& given : paths) {
    const auto path = exists(given) ? canonical(given) : given;
    if (loaded.paths.contains(path)) continue;
    try {
      // Older plugins register themselves as they are opened.
      if (os::SharedLibrary(path).find("getCreators") != nullptr) library.load_plugin_library(path);
    } catch (const ModelError& error) {
      throw ModelError(fmt::format("cannot load the plugin library {}: {}", given.string(), error.what()));
    }
    loaded.paths.insert(path);
  }
}

std::unique_ptr<CardEngine> load_plan(std::shared_ptr<Library> library, const ModelFile& plan,
                                      const LoadOptions& options, device::Budget& budget) {
  return std::make_unique<PlanEngine>(std::move(library), plan, options, budget);
}

}  // namespace treadle::backend::trt
