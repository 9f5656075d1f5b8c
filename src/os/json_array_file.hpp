#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

namespace treadle::os {

/// Adds comma-separated `items` to the array that the file holds, or starts one. Safe from any thread and process.
/// Throws, and leaves the file as it was, if it holds anything else or would grow past `most_bytes`.
void extend_json_array(const std::filesystem::path& path, std::string_view items, std::size_t most_bytes);

}  // namespace treadle::os
