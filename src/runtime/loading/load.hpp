#pragma once

#include "treadle/model.hpp"

namespace treadle::runtime {

/// Loads a plan or an ONNX file into this process. Safe from any thread.
[[nodiscard]] Model load_here(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace treadle::runtime
