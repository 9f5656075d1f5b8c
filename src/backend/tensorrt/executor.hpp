#pragma once

#include <memory>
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
};

/// `plan` must outlive the executor.
[[nodiscard]] std::unique_ptr<Executor> make_executor(const LoadedPlan& plan);

}  // namespace treadle::backend::trt
