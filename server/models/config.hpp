#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "models/messages.hpp"

namespace treadle::server {

/// A model's config.pbtxt, which may say nothing. Constant. Whatever cannot be honoured throws a Failure that names it.
class Config {
 public:
  /// `folder` is the model's own in a Triton repository, or empty. `replacement` is JSON to use instead of its file.
  Config(const std::string& name, std::filesystem::path folder, const std::string& replacement);

  /// The files of the versions that should be served.
  [[nodiscard]] std::map<std::int64_t, std::filesystem::path> versions() const;
  /// The fields that only tune Triton.
  [[nodiscard]] std::vector<std::string> unused() const;
  [[nodiscard]] const Json& fields() const noexcept { return *fields_; }
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return folder_; }

 private:
  [[nodiscard]] std::filesystem::path file_in(const std::filesystem::path& version) const;

  std::filesystem::path folder_;
  std::shared_ptr<const Json> fields_;
};

/// The file that a field names. A client may send a configuration, so no name in one may lead out of the folder.
[[nodiscard]] std::filesystem::path file_inside(const std::filesystem::path& folder, const Json& object,
                                                const char* key);
/// 0 unless it is a whole number above 0.
[[nodiscard]] std::int64_t version_number(std::string_view text);
[[nodiscard]] bool is_model_file(const std::filesystem::path& path);

}  // namespace treadle::server
