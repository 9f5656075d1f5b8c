#pragma once

#include <filesystem>
#include <functional>

#include "treadle/model.hpp"
#include "worker/recipe.hpp"

namespace treadle::worker {

/// Runs a recipe's Python file, whose text is read from `source`, for the model that `settings` names.
using PythonLoader = std::function<Model(const Recipe& recipe, const std::filesystem::path& source)>;

/// Loads what a client asked for, inside the worker, reading the recipe's file from `source`. `python` is empty where
/// the worker is not Python's. Safe from any thread.
[[nodiscard]] Model load_kind(const Recipe& recipe, const std::filesystem::path& source, const PythonLoader& python);

}  // namespace treadle::worker
