#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "backend/engine.hpp"
#include "backend/tensorrt/api.hpp"
#include "device/footprint.hpp"

namespace treadle::backend::trt {

/// What every lane of one plan shares. Constant once loaded, and then safe from any thread.
struct LoadedPlan {
  device::Budget& budget;
  std::unique_ptr<Engine> engine;
  /// In the order of the signature.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Facts facts;
  bool is_rtx = false;
  std::shared_ptr<device::Footprint> context_footprint;
  device::KernelOrder kernel_order = device::KernelOrder::as_launched;

  // TensorRT-RTX's cache of kernels is not thread safe, and even its general kernels may be compiled for a shape.
  // So runs of shapes that are new to their contexts take turns, and the cache is saved only while nothing runs.
  mutable std::mutex compiling;
  mutable std::shared_timed_mutex kernels_in_use;
};

/// `plan` must outlive the executor.
[[nodiscard]] std::unique_ptr<Executor> make_executor(const LoadedPlan& plan);

}  // namespace treadle::backend::trt
