#include "backend/cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "core/digest.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend {

namespace {

// The folder may be one that the user keeps other files in.
bool is_entry_or_draft(std::string_view name) {
  const std::size_t digits = digest("").size();
  if (name.find_first_not_of("0123456789abcdef") != digits) return false;
  const std::string_view kind = name.substr(digits, name.find(".draft") - digits);
  return kind == ".plan" || kind == ".kernels";
}

}  // namespace

Cache::Cache(std::filesystem::path folder, std::uintmax_t most_bytes)
    : folder_(std::move(folder)), most_bytes_(most_bytes) {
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
    std::error_code read_only;
    last_write_time(path_of(kind, key), std::filesystem::file_time_type::clock::now(), read_only);
    return entry;
  } catch (const ModelError&) {
    return std::nullopt;
  }
}

void Cache::store(std::string_view kind, std::string_view key, std::string_view content) const {
  if (folder_.empty()) return;
  try {
    os::replace_file(path_of(kind, key), {digest(content), content});
    trim(path_of(kind, key));
  } catch (const std::filesystem::filesystem_error&) {
    return;
  }
}

void Cache::trim(const std::filesystem::path& newest) const {
  std::vector<std::tuple<std::filesystem::file_time_type, std::uintmax_t, std::filesystem::path>> entries;
  std::error_code gone;  // Another process may be trimming too.
  std::uintmax_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder_)) {
    const std::uintmax_t bytes = file.file_size(gone);
    if (gone || !is_entry_or_draft(file.path().filename().string())) continue;
    total += bytes;
    if (file.path() != newest) entries.emplace_back(file.last_write_time(gone), bytes, file.path());
  }
  std::ranges::sort(entries);
  for (const auto& [used, bytes, path] : entries) {
    if (total <= most_bytes_) return;
    std::filesystem::remove(path, gone);
    total -= bytes;
  }
}

std::filesystem::path Cache::path_of(std::string_view kind, std::string_view key) const {
  return folder_ / fmt::format("{}.{}", digest(key), kind);
}

}  // namespace treadle::backend
