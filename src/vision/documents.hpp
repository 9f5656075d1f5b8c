// A detector's options and metadata as JSON. Every function is safe from any thread.
#pragma once

#include "vision/recipe.hpp"

namespace treadle::vision {

/// For a worker.
[[nodiscard]] std::string to_settings(const DetectorOptions& options);
[[nodiscard]] DetectorOptions from_settings(const std::string& settings);

/// `device` is where this process should decode pictures for the detector.
[[nodiscard]] std::string to_metadata(const Recipe& recipe, const std::string& device);
/// The family and the classes' names.
[[nodiscard]] std::pair<std::string, std::vector<std::string>> from_metadata(const std::string& metadata);

}  // namespace treadle::vision
