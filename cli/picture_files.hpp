#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace treadle::cli {

struct PictureFile {
  std::filesystem::path path;
  /// Where its drawn copy goes, if one is wanted.
  std::filesystem::path copy;
  /// Why a folder gave no pictures.
  std::string trouble;
};

/// The files named, and the pictures in and under the folders named, by name. Each gets its own place under `copies`,
/// unless that is empty; the place is one where no file lies, unless `overwrite`. Throws InvalidInput where a copy
/// would replace one of the pictures, or the folder cannot be written. Safe from any thread.
[[nodiscard]] std::vector<PictureFile> find_pictures(const std::vector<std::string>& arguments,
                                                     const std::filesystem::path& copies, bool overwrite);

}  // namespace treadle::cli
