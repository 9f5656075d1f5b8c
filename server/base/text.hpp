#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::server {

/// With U+FFFD in place of what is not UTF-8.
[[nodiscard]] std::string valid_utf8(std::string_view text);
/// Appends a JSON string, quotes included.
void append_quoted(std::string& out, std::string_view text);
/// Appends "[1,2,3]".
void append_shape(std::string& out, const Shape& shape);
[[nodiscard]] std::string shape_text(const Shape& shape);

/// Such as "'a', 'b'".
template <class Named>
[[nodiscard]] std::string quoted_names(const std::vector<Named>& all) {
  std::string names;
  for (const Named& one : all) names += (names.empty() ? "'" : ", '") + one.name + "'";
  return names;
}

/// A file of at most 16 MiB, without its byte order mark.
[[nodiscard]] std::string read_text(const std::filesystem::path& path);
/// Lines may end as on Unix or on Windows.
[[nodiscard]] std::vector<std::string> lines_of(std::string_view text);

/// One line on the standard error stream. Safe from any thread.
void log(std::string_view line);

}  // namespace treadle::server
