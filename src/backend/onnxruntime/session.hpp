#pragma once

#include <filesystem>
#include <memory>

#include "backend/engine.hpp"

namespace treadle::backend::ort {

/// Loads an ONNX file into one session on the CPU, which every lane shares.
[[nodiscard]] std::unique_ptr<HostEngine> open_session(const std::filesystem::path& path);

}  // namespace treadle::backend::ort
