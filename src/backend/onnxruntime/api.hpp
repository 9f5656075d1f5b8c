// The part of ONNX Runtime's C API that Treadle calls. That API is a table of functions whose slots never move, so
// naming the slots here lets Treadle build without the headers, which PyPI's package lacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

namespace treadle::backend::ort {

using Status = void*;
using Object = void*;

// clang-format off
#define TREADLE_ORT_CALLS(CALL) \
  CALL(GetErrorMessage, 2, const char*(Status)) \
  CALL(CreateEnv, 3, Status(int, const char*, Object*)) \
  CALL(CreateSession, 7, Status(Object, const char*, Object, Object*)) \
  CALL(Run, 9, Status(Object, Object, const char* const*, const Object*, std::size_t, const char* const*, std::size_t, Object*)) \
  CALL(CreateSessionOptions, 10, Status(Object*)) \
  CALL(SetSessionLogSeverityLevel, 22, Status(Object, int)) \
  CALL(SetSessionGraphOptimizationLevel, 23, Status(Object, int)) \
  CALL(SetIntraOpNumThreads, 24, Status(Object, int)) \
  CALL(SessionGetInputCount, 30, Status(Object, std::size_t*)) \
  CALL(SessionGetOutputCount, 31, Status(Object, std::size_t*)) \
  CALL(SessionGetInputTypeInfo, 33, Status(Object, std::size_t, Object*)) \
  CALL(SessionGetOutputTypeInfo, 34, Status(Object, std::size_t, Object*)) \
  CALL(SessionGetInputName, 36, Status(Object, std::size_t, Object, char**)) \
  CALL(SessionGetOutputName, 37, Status(Object, std::size_t, Object, char**)) \
  CALL(CreateTensorWithDataAsOrtValue, 49, Status(Object, void*, std::size_t, const std::int64_t*, std::size_t, int, Object*)) \
  CALL(GetTensorMutableData, 51, Status(Object, void**)) \
  CALL(CastTypeInfoToTensorInfo, 55, Status(Object, Object*)) \
  CALL(GetTensorElementType, 60, Status(Object, int*)) \
  CALL(GetDimensionsCount, 61, Status(Object, std::size_t*)) \
  CALL(GetDimensions, 62, Status(Object, std::int64_t*, std::size_t)) \
  CALL(GetSymbolicDimensions, 63, Status(Object, const char**, std::size_t)) \
  CALL(GetTensorTypeAndShape, 65, Status(Object, Object*)) \
  CALL(CreateCpuMemoryInfo, 69, Status(int, int, Object*)) \
  CALL(AllocatorFree, 76, Status(Object, void*)) \
  CALL(GetAllocatorWithDefaultOptions, 78, Status(Object*)) \
  CALL(ReleaseStatus, 93, void(Object)) \
  CALL(ReleaseSession, 95, void(Object)) \
  CALL(ReleaseValue, 96, void(Object)) \
  CALL(ReleaseTypeInfo, 98, void(Object)) \
  CALL(ReleaseTensorTypeAndShapeInfo, 99, void(Object)) \
  CALL(ReleaseSessionOptions, 100, void(Object)) \
  CALL(SessionGetModelMetadata, 111, Status(Object, Object*)) \
  CALL(ModelMetadataLookupCustomMetadataMap, 116, Status(Object, Object, const char*, char**)) \
  CALL(ReleaseModelMetadata, 118, void(Object)) \
  CALL(ModelMetadataGetCustomMetadataMapKeys, 123, Status(Object, Object, char***, std::int64_t*))
// clang-format on

/// Owns an object of ONNX Runtime's.
using Owned = std::unique_ptr<void, void (*)(Object)>;

/// The library, opened once and kept. Safe from any thread.
struct Api {
#define TREADLE_MEMBER(name, slot, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  TREADLE_ORT_CALLS(TREADLE_MEMBER)
#undef TREADLE_MEMBER

  std::string version;
  Object environment = nullptr;
  Object allocator = nullptr;
  Object host_memory = nullptr;

  /// Throws ModelError, with the remedy, where the library cannot be found.
  [[nodiscard]] static const Api& get();

  /// Throws ModelError with ONNX Runtime's message unless `status` is null.
  void check(Status status) const;

  /// Calls a function whose last parameter is its result.
  template <class Result, class Function, class... Arguments>
  [[nodiscard]] Result fetch(Function function, Arguments... arguments) const {
    Result result{};
    check(function(arguments..., &result));
    return result;
  }

  /// Copies and frees a string from `allocator`.
  [[nodiscard]] std::string take(char* text) const;
};

/// Names the library to open, unless $TREADLE_ONNXRUNTIME does. Has no effect once it is open.
void suggest_library(std::string path);

}  // namespace treadle::backend::ort
