#pragma once

#include "treadle/detector.hpp"

namespace treadle::vision {

/// Loads a detector in this process. Safe from any thread.
[[nodiscard]] Model load_detector(const std::filesystem::path& path, const DetectorOptions& options,
                                  const LoadOptions& load);
/// Makes one of a model in this process, which it closes with itself. `load` gives the model's devices and the
/// detector's queue. Safe from any thread.
[[nodiscard]] Model make_detector(const Model& model, const DetectorOptions& options, const LoadOptions& load);

}  // namespace treadle::vision
