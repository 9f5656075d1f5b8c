// api.hpp over TensorRT's C++ SDK: 10, 11 and RTX.
#include <fmt/format.h>

#include <map>
#include <mutex>

#include "backend/tensorrt/api.hpp"
#include "backend/tensorrt/sdk_builder.hpp"
#include "backend/tensorrt/sdk_loader.hpp"

namespace treadle::backend::trt {
namespace {

using nvinfer1::OptProfileSelector;

Shape to_shape(const nvinfer1::Dims& dims) {
  sdk_check(dims.nbDims >= 0, "reading a shape");
  return {dims.d, dims.d + dims.nbDims};
}

struct OutputAllocator final : nvinfer1::IOutputAllocator {
  void* reallocateOutputAsync(const char* /*name*/, void* /*current*/, std::uint64_t size, std::uint64_t /*alignment*/,
                              cudaStream_t /*stream*/) noexcept override {
    return size <= bytes ? address : nullptr;
  }
  void notifyShape(const char* /*name*/, const nvinfer1::Dims& reported) noexcept override { dims = reported; }

  void* address = nullptr;
  std::size_t bytes = 0;
  nvinfer1::Dims dims{-1, {}};
};

struct DeafProfiler final : nvinfer1::IProfiler {
  void reportLayerTime(const char* /*layer*/, float /*milliseconds*/) noexcept override {}
};

class SdkContext final : public Context {
 public:
  explicit SdkContext(nvinfer1::IExecutionContext* context) : context_(sdk_own(context, "creating a context")) {}

  void attach_profiler() override {
    context_->setProfiler(&profiler_);
    context_->setEnqueueEmitsProfile(false);
  }
  void set_profile(int profile, void* stream) override {
    sdk_check(context_->setOptimizationProfileAsync(profile, static_cast<cudaStream_t>(stream)), "choosing a profile");
  }
  void set_input_shape(const std::string& name, const Shape& shape) override {
    sdk_check(context_->setInputShape(name.c_str(), to_dims(shape)), "setting a shape");
  }
  void set_tensor_address(const std::string& name, void* address) override {
    sdk_check(context_->setTensorAddress(name.c_str(), address), "setting an address");
  }
  void infer_shapes() override { sdk_check(context_->inferShapes(0, nullptr) == 0, "inferring shapes"); }
  Shape tensor_shape(const std::string& name) override { return to_shape(context_->getTensorShape(name.c_str())); }
  std::size_t max_output_size(const std::string& name) override {
    const std::int64_t bytes = context_->getMaxOutputSize(name.c_str());
    sdk_check(bytes >= 0, "sizing an output");
    return bytes;
  }
  void set_output_buffer(const std::string& name, void* address, std::size_t bytes) override {
    OutputAllocator& allocator = allocators_[name];
    allocator.address = address;
    allocator.bytes = bytes;
    sdk_check(context_->setOutputAllocator(name.c_str(), &allocator), "setting an output allocator");
  }
  Shape reported_shape(const std::string& name) override { return to_shape(allocators_.at(name).dims); }
  std::size_t update_device_memory_size() override { return context_->updateDeviceMemorySizeForShapes(); }
  void set_device_memory(void* address, std::size_t bytes) override {
    // It returns nothing, and a context that refuses keeps its old arena, which may have been freed.
    sdk_check(true, "");
    context_->setDeviceMemoryV2(address, static_cast<std::int64_t>(bytes));
    sdk_check(!sdk_has_reported(), "setting the arena");
  }
  void set_aux_streams(std::vector<void*> streams) override {
    context_->setAuxStreams(reinterpret_cast<cudaStream_t*>(streams.data()), static_cast<std::int32_t>(streams.size()));
  }

  void enqueue(void* stream) override {
    sdk_check(context_->enqueueV3(static_cast<cudaStream_t>(stream)), "running the engine");
  }

 private:
  std::map<std::string, OutputAllocator> allocators_;
  DeafProfiler profiler_;
  std::unique_ptr<nvinfer1::IExecutionContext> context_;
};

std::unique_ptr<nvinfer1::IRuntime> create_runtime() {
  static std::mutex mutex;  // As ONNX Runtime has found necessary.
  const std::scoped_lock lock(mutex);
  auto* const create = Sdk::get().library.require<void*(void*, std::int32_t)>("createInferRuntime_INTERNAL");
  auto runtime =
      sdk_own(static_cast<nvinfer1::IRuntime*>(create(&sdk_logger(), NV_TENSORRT_VERSION)), "creating a runtime");
  runtime->setErrorRecorder(&sdk_recorder());
  return runtime;
}

class SdkEngine final : public Engine {
 public:
  SdkEngine(std::string_view plan, bool allow_host_code) : runtime_(create_runtime()) {
    runtime_->setEngineHostCodeAllowed(allow_host_code);
    engine_ = sdk_own(runtime_->deserializeCudaEngine(plan.data(), plan.size()), "deserialising");
#if TREADLE_RTX
    using Strategy = nvinfer1::DynamicShapesKernelSpecializationStrategy;
    for (auto [config, strategy] : {std::pair{&general_, Strategy::kNONE}, { &specialised_, Strategy::kEAGER }}) {
      *config = sdk_own(engine_->createRuntimeConfig(), "creating a runtime config");
      if (!kernels_) kernels_ = sdk_own((*config)->createRuntimeCache(), "creating a kernel cache");
      (*config)->setExecutionContextAllocationStrategy(nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED);
      (*config)->setDynamicShapesKernelSpecializationStrategy(strategy);
      sdk_check((*config)->setRuntimeCache(*kernels_), "setting a kernel cache");
    }
#endif
  }

  std::vector<TensorInfo> tensors() override {
    std::vector<TensorInfo> tensors;
    for (int i = 0; i < engine_->getNbIOTensors(); ++i) {
      const char* name = engine_->getIOTensorName(i);
      tensors.push_back({.name = name,
                         .type = static_cast<int>(engine_->getTensorDataType(name)),
                         .shape = to_shape(engine_->getTensorShape(name)),
                         .is_input = engine_->getTensorIOMode(name) == nvinfer1::TensorIOMode::kINPUT,
                         .on_host = engine_->getTensorLocation(name) == nvinfer1::TensorLocation::kHOST,
                         .linear = is_linear(name)});
#if NV_TENSORRT_VERSION >= 101500 || (TREADLE_RTX && NV_TENSORRT_MINOR >= 4)
      if (tensors.back().is_input || (!TREADLE_RTX && Sdk::get().version < 101500)) continue;
      if (const char* input = engine_->getAliasedInputTensor(name)) tensors.back().aliased_input = input;
#endif
    }
    return tensors;
  }

  int profile_count() override { return engine_->getNbOptimizationProfiles(); }

  ShapeRange profile_shape(const std::string& name, int profile) override {
    return range(
        [&](OptProfileSelector which) { return to_shape(engine_->getProfileShape(name.c_str(), profile, which)); });
  }

  ShapeRange profile_values(const std::string& name, int profile, std::size_t count) override {
    const auto copied = [&](const auto* values) {
      sdk_check(values != nullptr, "reading a shape tensor's range");
      return Shape(values, values + count);
    };
    return range([&](OptProfileSelector which) {
#if NV_TENSORRT_MAJOR != 10
      return copied(engine_->getProfileTensorValuesV2(name.c_str(), profile, which));
#else
#if NV_TENSORRT_MINOR >= 11
      if (Sdk::get().version >= 101100) return copied(engine_->getProfileTensorValuesV2(name.c_str(), profile, which));
#endif
      return copied(engine_->getProfileTensorValues(name.c_str(), profile, which));
#endif
    });
  }

  int aux_stream_count() override { return engine_->getNbAuxStreams(); }
  std::size_t device_memory_size(int profile) override { return engine_->getDeviceMemorySizeForProfileV2(profile); }

#if TREADLE_RTX
  std::unique_ptr<Context> create_context(bool specialised) override {
    return std::make_unique<SdkContext>(engine_->createExecutionContext((specialised ? specialised_ : general_).get()));
  }
  void load_kernels(std::string_view kernels) override {
    if (!kernels_->deserialize(kernels.data(), kernels.size())) kernels_->reset();
  }
  std::string save_kernels() override {
    const std::unique_ptr<nvinfer1::IHostMemory> kernels(kernels_->serialize());
    return kernels ? std::string(static_cast<const char*>(kernels->data()), kernels->size()) : "";
  }
#else
  std::unique_ptr<Context> create_context(bool /*specialised*/) override {
    return std::make_unique<SdkContext>(
        engine_->createExecutionContext(nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED));
  }
  void load_kernels(std::string_view /*kernels*/) override {}
  std::string save_kernels() override { return ""; }
#endif

 private:
  // Each profile has its own format.
  [[nodiscard]] bool is_linear(const char* name) const {
    for (int profile = 0; profile < engine_->getNbOptimizationProfiles(); ++profile) {
      if (engine_->getTensorFormat(name, profile) != nvinfer1::TensorFormat::kLINEAR) return false;
    }
    return true;
  }

  template <class Read>
  static ShapeRange range(const Read& read) {
    return {read(OptProfileSelector::kMIN), read(OptProfileSelector::kOPT), read(OptProfileSelector::kMAX)};
  }

  // Destroyed from the last up, as TensorRT requires.
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::unique_ptr<nvinfer1::ICudaEngine> engine_;
#if TREADLE_RTX
  std::unique_ptr<nvinfer1::IRuntimeCache> kernels_;
  std::unique_ptr<nvinfer1::IRuntimeConfig> general_;
  std::unique_ptr<nvinfer1::IRuntimeConfig> specialised_;
#endif
};

class SdkLibrary final : public Library {
 public:
  std::string version() override {
    const int number = sdk_.version;
    return fmt::format("TensorRT{} {}.{}.{}", TREADLE_RTX ? "-RTX" : "", number / 10000, number / 100 % 100,
                       number % 100);
  }
  std::string route() override { return "the C++ SDK"; }

  void load_plugin_library(const std::filesystem::path& path) override {
    nvinfer1::IPluginRegistry* registry = sdk_.library.require<nvinfer1::IPluginRegistry*()>("getPluginRegistry")();
    sdk_check(registry->loadLibrary(path.c_str()) != nullptr, "registering its plugins");
  }

  std::unique_ptr<Engine> deserialize(std::string_view plan, bool allow_host_code) override {
    return std::make_unique<SdkEngine>(plan, allow_host_code);
  }

  std::string build(const std::filesystem::path& onnx, const std::map<std::string, ShapeRange>& ranges,
                    bool half) override {
    return build_with_sdk(onnx, ranges, half);
  }

 private:
  const Sdk& sdk_ = Sdk::get();
};

}  // namespace

std::shared_ptr<Library> open_sdk() { return std::make_shared<SdkLibrary>(); }

}  // namespace treadle::backend::trt
