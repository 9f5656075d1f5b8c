#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace treadle::backend {

/// Things that are slow to make, on disk. An entry is the digest of its content, then the content, so that a damaged
/// one reads as missing. Safe from any thread and process.
class Cache {
 public:
  /// An empty `folder` means $TREADLE_CACHE, or the user's cache folder. Past `most_bytes`, storing an entry removes
  /// those that have gone unused longest.
  explicit Cache(std::filesystem::path folder, std::uintmax_t most_bytes = std::uintmax_t{16} << 30);

  /// `key` must say all that the content depends on.
  [[nodiscard]] std::optional<std::string> find(std::string_view kind, std::string_view key) const;
  /// Does nothing where the folder cannot be written: the next load is then slow, and no worse.
  void store(std::string_view kind, std::string_view key, std::string_view content) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view kind, std::string_view key) const;
  void trim(const std::filesystem::path& newest) const;

  std::filesystem::path folder_;
  std::uintmax_t most_bytes_;
};

}  // namespace treadle::backend
