// NumPy's .npz format: a zip archive of .npy files. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "treadle/io.hpp"

namespace treadle::cli {

/// The arrays, with their names, in the archive's order. Throws InvalidInput, saying what is wrong.
[[nodiscard]] std::vector<std::pair<std::string, Tensor>> read_npz(const std::filesystem::path& path);

/// Replaces the file whole, or not at all.
void write_npz(const std::filesystem::path& path, const Outputs& outputs);

}  // namespace treadle::cli
