#include "backend/onnxruntime/session.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "backend/onnxruntime/api.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::ort {
namespace {

// ONNX's element type numbers, in the order of DType.
constexpr std::array<int, 15> type_codes{1, 10, 16, 11, 17, 19, 3, 5, 6, 7, 2, 4, 12, 13, 9};

/// Safe from any thread: ONNX Runtime allows concurrent runs of one session.
class Session final : public HostEngine {
 public:
  Session(const std::filesystem::path& path, int threads) : api_(Api::get()), session_(open(path, threads)) {
    std::vector<std::vector<std::string>> input_axes;
    std::vector<std::vector<std::string>> output_axes;
    auto inputs =
        read_specs(api_.SessionGetInputCount, api_.SessionGetInputName, api_.SessionGetInputTypeInfo, input_axes);
    auto outputs =
        read_specs(api_.SessionGetOutputCount, api_.SessionGetOutputName, api_.SessionGetOutputTypeInfo, output_axes);
    facts_ = {Signature::of(std::move(inputs), std::move(outputs)), "ONNX Runtime " + api_.version, read_metadata()};
    Signature& signature = facts_.signature;
    signature.axis_names = std::move(input_axes);
    for (const TensorSpec& spec : signature.inputs) {
      // The API shows an open rank as a scalar's. ONNX Runtime checks what is given either way.
      if (spec.shape.empty()) signature.any_rank.push_back(input_names_.size());
      input_names_.push_back(spec.name.c_str());
    }
    for (const TensorSpec& spec : signature.outputs) output_names_.push_back(spec.name.c_str());
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] bool is_reentrant() const noexcept override { return true; }

  [[nodiscard]] std::vector<Tensor> run(std::span<const TensorView> inputs) const override {
    Values values(api_, inputs.size() + output_names_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const TensorView& input = inputs[i];
      api_.check(api_.CreateTensorWithDataAsOrtValue(
          api_.host_memory, const_cast<void*>(input.data), input.bytes(), input.shape.data(), input.shape.size(),
          type_codes[static_cast<std::size_t>(input.dtype)], &values.all[i]));
    }
    Object* results = values.all.data() + inputs.size();
    api_.check(api_.Run(session_.get(), nullptr, input_names_.data(), values.all.data(), inputs.size(),
                        output_names_.data(), output_names_.size(), results));
    std::vector<Tensor> outputs;
    outputs.reserve(output_names_.size());
    for (std::size_t i = 0; i < output_names_.size(); ++i) {
      const Owned info(api_.fetch<Object>(api_.GetTensorTypeAndShape, results[i]), api_.ReleaseTensorTypeAndShapeInfo);
      // Copied, as a result that the user keeps would keep the session's whole arena.
      outputs.push_back(Tensor::copy_of({.data = api_.fetch<void*>(api_.GetTensorMutableData, results[i]),
                                         .dtype = facts_.signature.outputs[i].dtype,
                                         .shape = shape_of(info.get())}));
    }
    return outputs;
  }

 private:
  struct Values {
    Values(const Api& owner, std::size_t count) : api(owner), all(count) {}
    Values(const Values&) = delete;
    Values& operator=(const Values&) = delete;
    ~Values() { std::ranges::for_each(all, api.ReleaseValue); }

    const Api& api;
    std::vector<Object> all;
  };

  [[nodiscard]] Owned open(const std::filesystem::path& path, int threads) const {
    constexpr int log_nothing = 4;  // Errors come back as statuses.
    constexpr int optimise_fully = 99;
    const Owned options(api_.fetch<Object>(api_.CreateSessionOptions), api_.ReleaseSessionOptions);
    api_.check(api_.SetSessionLogSeverityLevel(options.get(), log_nothing));
    api_.check(api_.SetSessionGraphOptimizationLevel(options.get(), optimise_fully));
    api_.check(api_.SetIntraOpNumThreads(options.get(), threads));
    try {
      return {api_.fetch<Object>(api_.CreateSession, api_.environment, path.c_str(), options.get()),
              api_.ReleaseSession};
    } catch (const ModelError& error) {
      throw ModelError(
          fmt::format("the file is cut off, damaged, or not ONNX that {} can run; export or copy it again, or if it "
                      "needs TensorRT's plugins, build its plan with trtexec ({})",
                      "ONNX Runtime " + api_.version, error.what()));
    }
  }

  [[nodiscard]] Shape shape_of(Object info) const {
    Shape shape(api_.fetch<std::size_t>(api_.GetDimensionsCount, info));
    api_.check(api_.GetDimensions(info, shape.data(), shape.size()));
    return shape;
  }

  std::vector<TensorSpec> read_specs(decltype(Api::SessionGetInputCount) count, decltype(Api::SessionGetInputName) name,
                                     decltype(Api::SessionGetInputTypeInfo) type,
                                     std::vector<std::vector<std::string>>& axis_names) const {
    std::vector<TensorSpec> specs(api_.fetch<std::size_t>(count, session_.get()));
    for (std::size_t i = 0; i < specs.size(); ++i) {
      TensorSpec& spec = specs[i];
      spec.name = api_.take(api_.fetch<char*>(name, session_.get(), i, api_.allocator));
      const Owned type_info(api_.fetch<Object>(type, session_.get(), i), api_.ReleaseTypeInfo);
      auto* const info = api_.fetch<Object>(api_.CastTypeInfoToTensorInfo, type_info.get());
      const auto* const code =
          std::ranges::find(type_codes, info == nullptr ? 0 : api_.fetch<int>(api_.GetTensorElementType, info));
      if (code == type_codes.end()) {
        throw ModelError(
            fmt::format("'{}' is not a tensor of whole-byte numbers (it holds strings, sequences, maps or 4-bit "
                        "values); export the "
                        "model with plain tensors at its ends",
                        spec.name));
      }
      spec.dtype = static_cast<DType>(code - type_codes.begin());
      spec.shape = shape_of(info);
      std::vector<const char*> names(spec.shape.size(), "");
      api_.check(api_.GetSymbolicDimensions(info, names.data(), names.size()));
      axis_names.emplace_back(names.begin(), names.end());
    }
    return specs;
  }

  [[nodiscard]] std::string read_metadata() const {
    const Owned metadata(api_.fetch<Object>(api_.SessionGetModelMetadata, session_.get()), api_.ReleaseModelMetadata);
    char** keys = nullptr;
    const auto count =
        api_.fetch<std::int64_t>(api_.ModelMetadataGetCustomMetadataMapKeys, metadata.get(), api_.allocator, &keys);
    auto entries = nlohmann::json::object();
    for (std::int64_t i = 0; i < count; ++i) {
      const std::string key = api_.take(keys[i]);
      entries[key] = api_.take(
          api_.fetch<char*>(api_.ModelMetadataLookupCustomMetadataMap, metadata.get(), api_.allocator, key.c_str()));
    }
    if (keys != nullptr) api_.check(api_.AllocatorFree(api_.allocator, static_cast<void*>(keys)));
    return entries.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  const Api& api_;
  Owned session_;
  Facts facts_;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
};

}  // namespace

std::unique_ptr<HostEngine> open_session(const std::filesystem::path& path, int threads) {
  return std::make_unique<Session>(path, threads);
}

}  // namespace treadle::backend::ort
