#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "treadle/model.hpp"
#include "worker/recipe.hpp"

namespace treadle::worker {

/// A model, and the files that it was made from beside the one that was named. A plain value.
struct Loaded {
  Model model;
  std::vector<std::filesystem::path> sources;
};

/// Runs a Python file, whose text is read from `source`, for the model that it has under a name.
using PythonLoader = std::function<Loaded(const std::filesystem::path& file, const std::filesystem::path& source,
                                          const std::string& name)>;

/// Loads what a client asked for, inside the worker, reading the recipe's file from `source`. `python` is empty where
/// the worker is not Python's. Safe from any thread.
[[nodiscard]] Loaded load_kind(const Recipe& recipe, const std::filesystem::path& source, const PythonLoader& python);

}  // namespace treadle::worker
