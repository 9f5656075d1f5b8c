#pragma once

#include <filesystem>
#include <memory>

#include "backend/engine.hpp"

namespace treadle::backend::ort {

/// Loads an ONNX file into one session on the CPU, which every lane shares.
/// A run uses that many `threads`, its caller's included; 0 is one for each core.
[[nodiscard]] std::unique_ptr<HostEngine> open_session(const std::filesystem::path& path, int threads = 0);

}  // namespace treadle::backend::ort
