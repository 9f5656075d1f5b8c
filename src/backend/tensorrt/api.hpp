// The calls that Treadle makes of TensorRT, close to NVIDIA's own. The C++ SDK and the Python bindings each implement
// them, with no logic of their own. A call that TensorRT refuses throws ModelError with TensorRT's message.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/options.hpp"

namespace treadle::backend::trt {

struct TensorInfo {
  std::string name;
  /// The number of an nvinfer1::DataType.
  int type = 0;
  Shape shape;
  bool is_input = false;
  bool on_host = false;
  /// Whether its format is the plain row-major one.
  bool linear = true;
  /// The input whose memory this output must share, or empty.
  std::string aliased_input;
};

/// An IExecutionContext whose activation memory is ours. One thread at a time.
class Context {
 public:
  virtual ~Context() = default;

  /// Has runs record events for a profiler, without waiting for them. Nothing is ever reported.
  virtual void attach_profiler() = 0;
  virtual void set_profile(int profile, void* stream) = 0;
  virtual void set_input_shape(const std::string& name, const Shape& shape) = 0;
  virtual void set_tensor_address(const std::string& name, void* address) = 0;
  /// Throws unless every input is specified, and they agree with each other.
  virtual void infer_shapes() = 0;
  /// -1 where an extent depends on the data.
  [[nodiscard]] virtual Shape tensor_shape(const std::string& name) = 0;
  [[nodiscard]] virtual std::size_t max_output_size(const std::string& name) = 0;
  /// Where an output allocator is to put an output whose size depends on the data.
  virtual void set_output_buffer(const std::string& name, void* address, std::size_t bytes) = 0;
  /// The shape that the last enqueue reported to that allocator.
  [[nodiscard]] virtual Shape reported_shape(const std::string& name) = 0;
  /// 0 may also mean that it cannot say.
  [[nodiscard]] virtual std::size_t update_device_memory_size() = 0;
  virtual void set_device_memory(void* address, std::size_t bytes) = 0;
  /// Holds for the next enqueue only.
  virtual void set_aux_streams(std::vector<void*> streams) = 0;
  virtual void enqueue(void* stream) = 0;
};

/// An ICudaEngine, with its runtime. Safe from any thread. Outlives its contexts.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual std::vector<TensorInfo> tensors() = 0;
  [[nodiscard]] virtual int profile_count() = 0;
  [[nodiscard]] virtual ShapeRange profile_shape(const std::string& name, int profile) = 0;
  /// The range of a shape tensor's `count` values.
  [[nodiscard]] virtual ShapeRange profile_values(const std::string& name, int profile, std::size_t count) = 0;
  [[nodiscard]] virtual std::size_t device_memory_size(int profile) = 0;
  [[nodiscard]] virtual int aux_stream_count() = 0;
  /// On TensorRT-RTX, a context that is `specialised` compiles kernels for each shape it is given, before running it.
  [[nodiscard]] virtual std::unique_ptr<Context> create_context(bool specialised) = 0;

  /// TensorRT-RTX's compiled kernels; elsewhere there are none. Load them before making a context.
  virtual void load_kernels(std::string_view kernels) = 0;
  [[nodiscard]] virtual std::string save_kernels() = 0;
};

/// An installed TensorRT. Safe from any thread that has a card current.
class Library {
 public:
  virtual ~Library() = default;

  /// Such as "TensorRT 10.16.0" or "TensorRT-RTX 1.4.0".
  [[nodiscard]] virtual std::string version() = 0;
  /// How it is reached, for people.
  [[nodiscard]] virtual std::string route() = 0;
  /// Loads a library whose plugins register through `getCreators`.
  virtual void load_plugin_library(const std::filesystem::path& path) = 0;
  [[nodiscard]] virtual std::unique_ptr<Engine> deserialize(std::string_view plan, bool allow_host_code) = 0;
  /// Builds a plan with one profile, which `ranges` gives for each input that is dynamic.
  [[nodiscard]] virtual std::string build(const std::filesystem::path& onnx,
                                          const std::map<std::string, ShapeRange>& ranges, bool half) = 0;
};

/// Throws OutOfMemory or ModelError for a call that TensorRT refused, by what it `reported`.
[[noreturn]] void throw_refusal(std::string_view what, std::string_view reported);

/// Finds TensorRT, or throws ModelError with the reason and the remedy.
using Provider = std::function<std::shared_ptr<Library>()>;

/// Replaces the way that TensorRT is found, which is `open_sdk` at first. Safe from any thread, as are the next two.
void set_provider(Provider provider);
[[nodiscard]] std::shared_ptr<Library> find_library();
[[nodiscard]] std::shared_ptr<Library> open_sdk();

}  // namespace treadle::backend::trt
