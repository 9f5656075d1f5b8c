#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "treadle/model.hpp"

namespace treadle::worker {

/// Runs a Python file, and gives the model that it has under a name.
using PythonLoader = std::function<Model(const std::filesystem::path& file, const std::string& name)>;

/// Loads what a client asked for, inside the worker. `python` is empty where the worker is not Python's.
/// Safe from any thread.
[[nodiscard]] Model load_kind(const std::string& kind, const std::string& settings, const std::filesystem::path& path,
                              const LoadOptions& options, const PythonLoader& python);

}  // namespace treadle::worker
