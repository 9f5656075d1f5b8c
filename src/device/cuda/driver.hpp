#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace treadle::device {

// cuda.h renames some calls to their current versions, in these members and in the symbols looked up alike.
#define TREADLE_DRIVER_CALLS(CALL)  \
  CALL(cuCtxGetCurrent)             \
  CALL(cuCtxPopCurrent)             \
  CALL(cuCtxPushCurrent)            \
  CALL(cuDeviceGet)                 \
  CALL(cuDeviceGetAttribute)        \
  CALL(cuDeviceGetCount)            \
  CALL(cuDeviceGetName)             \
  CALL(cuDevicePrimaryCtxRetain)    \
  CALL(cuEventCreate)               \
  CALL(cuEventQuery)                \
  CALL(cuEventRecord)               \
  CALL(cuEventSynchronize)          \
  CALL(cuGetErrorName)              \
  CALL(cuGetErrorString)            \
  CALL(cuGraphDestroy)              \
  CALL(cuGraphExecDestroy)          \
  CALL(cuGraphInstantiateWithFlags) \
  CALL(cuGraphLaunch)               \
  CALL(cuInit)                      \
  CALL(cuLaunchKernel)              \
  CALL(cuMemAlloc)                  \
  CALL(cuMemFree)                   \
  CALL(cuMemFreeHost)               \
  CALL(cuMemGetInfo)                \
  CALL(cuMemHostAlloc)              \
  CALL(cuMemHostGetDevicePointer)   \
  CALL(cuMemHostRegister)           \
  CALL(cuMemHostUnregister)         \
  CALL(cuMemcpyAsync)               \
  CALL(cuModuleGetFunction)         \
  CALL(cuModuleLoadData)            \
  CALL(cuStreamBeginCapture)        \
  CALL(cuStreamCreateWithPriority)  \
  CALL(cuStreamEndCapture)          \
  CALL(cuStreamQuery)               \
  CALL(cuStreamSynchronize)         \
  CALL(cuStreamWaitEvent)           \
  CALL(cuThreadExchangeStreamCaptureMode)

/// The CUDA driver, opened at first use so that a machine without one can still load Treadle. Safe from any thread.
struct Driver {
#define TREADLE_MEMBER(call) decltype(&::call) call = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TREADLE_DRIVER_CALLS(TREADLE_MEMBER)
#undef TREADLE_MEMBER

  // Declared here, as they came with CUDA 12.3. An older driver leaves them null, and has only ordinary edges.
  using EdgeKind = std::uint64_t;
  static constexpr EdgeKind ordinary_edge = 0;
  using ChangeEdges = CUresult(CUgraph, const CUgraphNode*, const CUgraphNode*, const EdgeKind*, std::size_t);
  CUresult (*get_edges)(CUgraph, CUgraphNode*, CUgraphNode*, EdgeKind*, std::size_t*) = nullptr;
  ChangeEdges* add_edges = nullptr;
  ChangeEdges* remove_edges = nullptr;

  /// Throws ModelError with the reason where there is no working driver.
  [[nodiscard]] static const Driver& get();

  /// Throws OutOfMemory, DeviceLost or ModelError, naming `what` failed.
  void check(CUresult result, const char* what) const;
};

}  // namespace treadle::device
