#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backend/engine.hpp"
#include "backend/tensorrt/api.hpp"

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

  /// For making a context and for saving: TensorRT-RTX's cache of kernels is not said to be thread safe before
  /// version 1.8.
  [[nodiscard]] std::unique_lock<std::mutex> lock_kernels() const {
    return is_rtx ? std::unique_lock(kernels_mutex) : std::unique_lock<std::mutex>();
  }
  mutable std::mutex kernels_mutex;
};

/// `plan` must outlive the executor.
[[nodiscard]] std::unique_ptr<Executor> make_executor(const LoadedPlan& plan);

}  // namespace treadle::backend::trt
