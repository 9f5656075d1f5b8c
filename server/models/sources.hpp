#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/settings.hpp"
#include "treadle/model.hpp"

namespace treadle::server {

/// Where a model comes from. A plain value.
struct Source {
  enum class Kind { file, detector, python, folder };
  Kind kind = Kind::file;
  std::filesystem::path path;
  /// The variable that a Python file keeps its model in.
  std::string variable;
  /// The folder of models that it was found in, unless the command line names it.
  std::filesystem::path found_in;
};

/// The models at the command line's paths, by name. Throws a Failure if two share a name.
[[nodiscard]] std::map<std::string, Source> find_sources(const Settings& settings);

/// Loads one of the source's files, and logs its progress under `name`.
[[nodiscard]] Model open_in_worker(const Settings& settings, const std::string& name, const Source& source,
                                   const std::filesystem::path& file);

/// Whether it is known to have been taken out of its folder of models. It is not while that cannot be read.
[[nodiscard]] bool is_removed(const Source& source);

/// Changes when a file does, or an ONNX file's weights beside it, or any file down to `depth` folders below a folder.
[[nodiscard]] std::string stamp_of(const std::filesystem::path& path, int depth);

}  // namespace treadle::server
