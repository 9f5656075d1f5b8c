// The files that the command reads requests from, and writes results to. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "treadle/io.hpp"

namespace treadle::cli {

/// One request, from files. Constant once made, and then safe from any thread.
class SavedRequest {
 public:
  /// Each argument is an .npy or .npz file, told apart by content, or NAME=FILE. Throws InvalidInput.
  explicit SavedRequest(const std::vector<std::string>& arguments);

  /// In the order of `inputs`. Throws InvalidInput where they do not fit.
  [[nodiscard]] std::vector<Tensor> arranged(const std::vector<TensorSpec>& inputs) const;
  [[nodiscard]] const std::vector<std::filesystem::path>& files() const noexcept { return files_; }

 private:
  void add_file(const std::filesystem::path& path, const std::string& name);

  std::vector<std::filesystem::path> files_;
  std::vector<Tensor> tensors_;
  /// Empty for a tensor that goes by position.
  std::vector<std::string> names_;
};

/// Makes the file's folder, and returns the path to write, with links followed. Call it before any slow work: it
/// throws InvalidInput where the file could not be written, or is one of `sources`.
[[nodiscard]] std::filesystem::path prepare_output(const std::filesystem::path& path,
                                                   const std::vector<std::filesystem::path>& sources);

}  // namespace treadle::cli
