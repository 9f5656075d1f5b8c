#include "backend/cache.hpp"

#include <fmt/format.h>

#include "core/digest.hpp"
#include "os/files.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend {

Cache::Cache(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (folder_.empty()) folder_ = os::environment("TREADLE_CACHE");
  if (const auto user = os::user_cache_folder(); folder_.empty() && !user.empty()) folder_ = user / "treadle";
}

std::optional<std::string> Cache::find(std::string_view kind, std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    std::string entry = os::read_file(path_of(kind, key));
    const std::string expected = entry.substr(0, digest("").size());
    entry.erase(0, expected.size());
    if (digest(entry) != expected) return std::nullopt;
    return entry;
  } catch (const ModelError&) {
    return std::nullopt;
  }
}

void Cache::store(std::string_view kind, std::string_view key, std::string_view content) const {
  if (folder_.empty()) return;
  try {
    os::replace_file(path_of(kind, key), {digest(content), content});
  } catch (const std::filesystem::filesystem_error&) {
    return;
  }
}

std::filesystem::path Cache::path_of(std::string_view kind, std::string_view key) const {
  return folder_ / fmt::format("{}.{}", digest(key), kind);
}

}  // namespace treadle::backend
