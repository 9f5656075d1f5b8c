#pragma once

#include <NvInfer.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "os/shared_library.hpp"

#if defined(TRT_MAJOR_RTX)
#define TREADLE_RTX 1
#else
#define TREADLE_RTX 0
#endif

namespace treadle::backend::trt {

/// TensorRT's shared library, opened once and checked against the headers. Safe from any thread.
struct Sdk {
  /// Throws ModelError with the reason and the remedy.
  [[nodiscard]] static const Sdk& get();
  /// Another of TensorRT's libraries, from the same folder.
  [[nodiscard]] os::SharedLibrary open_beside(const std::string& stem) const;

  os::SharedLibrary library;
  /// Empty where the system's loader finds the libraries.
  std::string folder;
  /// major * 10000 + minor * 100 + patch.
  int version = 0;
};

/// TensorRT keeps the first logger it is given, so there is one, and it is never destroyed. So too the recorder.
[[nodiscard]] nvinfer1::ILogger& sdk_logger();
[[nodiscard]] nvinfer1::IErrorRecorder& sdk_recorder();

/// Unless `succeeded`, throws with what TensorRT has reported on this thread since the last check.
void sdk_check(bool succeeded, const char* what);

/// Whether TensorRT has reported an error on this thread since the last check.
[[nodiscard]] bool sdk_has_reported() noexcept;

template <class T>
[[nodiscard]] std::unique_ptr<T> sdk_own(T* object, const char* what) {
  sdk_check(object != nullptr, what);
  return std::unique_ptr<T>(object);
}

[[nodiscard]] inline nvinfer1::Dims to_dims(const std::vector<std::int64_t>& shape) {
  nvinfer1::Dims dims{static_cast<std::int32_t>(shape.size()), {}};
  for (std::size_t i = 0; i < std::min<std::size_t>(shape.size(), nvinfer1::Dims::MAX_DIMS); ++i) dims.d[i] = shape[i];
  return dims;
}

}  // namespace treadle::backend::trt
