#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace treadle::backend {

/// Things that are slow to make, on disk. An entry is the digest of its content, then the content, so that a damaged
/// one reads as missing. Safe from any thread and process.
class Cache {
 public:
  /// An empty `folder` means $TREADLE_CACHE, or the user's cache folder.
  explicit Cache(std::filesystem::path folder);

  /// `key` must say all that the content depends on.
  [[nodiscard]] std::optional<std::string> find(std::string_view kind, std::string_view key) const;
  /// Does nothing where the folder cannot be written: the next load is then slow, and no worse.
  void store(std::string_view kind, std::string_view key, std::string_view content) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view kind, std::string_view key) const;

  std::filesystem::path folder_;
};

}  // namespace treadle::backend
