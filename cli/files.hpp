// The files that the command reads requests from, and writes results to. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "treadle/io.hpp"

namespace treadle::cli {

/// Splits NAME=FILE. The name is empty where the argument has none, or is itself a file's name.
[[nodiscard]] std::pair<std::string, std::filesystem::path> name_and_file(const std::string& argument);

/// One request, from files. Constant once made, and then safe from any thread.
class SavedRequest {
 public:
  /// Each argument is an .npy or .npz file, told apart by content, or NAME=FILE. Throws InvalidInput.
  explicit SavedRequest(const std::vector<std::string>& arguments);

  /// In the order of `inputs`. Throws InvalidInput where they do not fit.
  [[nodiscard]] std::vector<Tensor> arranged(const std::vector<TensorSpec>& inputs) const;

 private:
  void add_file(const std::filesystem::path& path, const std::string& name);

  std::vector<Tensor> tensors_;
  /// Empty for a tensor that goes by position.
  std::vector<std::string> names_;
};

/// Makes the folder. Throws InvalidInput where files could not be written in it.
void prepare_folder(const std::filesystem::path& folder);

/// Throws InvalidInput where the two are one file.
void refuse_to_replace(const std::filesystem::path& output, const std::filesystem::path& source);

/// Makes the file's folder, and returns the path to write, with links followed. Call it before any slow work: it
/// throws InvalidInput where the file could not be written, or is one of `sources`.
[[nodiscard]] std::filesystem::path prepare_output(const std::filesystem::path& path,
                                                   const std::vector<std::filesystem::path>& sources);

}  // namespace treadle::cli
