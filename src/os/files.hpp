// Every function is safe from any thread and process.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace treadle::os {

/// Throws ModelError with the system's reason.
[[nodiscard]] std::string read_file(const std::filesystem::path& path);

/// Changes when the file is written or replaced. Empty where there is no such file.
[[nodiscard]] std::string stamp_of(const std::filesystem::path& path);

/// Readers see the old file or the whole new one, never a part. Throws std::filesystem::filesystem_error.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces);

}  // namespace treadle::os
