// What the command shows. Results go to the standard output, and all else to the standard error stream.
// Every function is safe from any thread.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::cli {

/// Prints a line of results. Control characters, which a file's names could hold, are shown as escapes.
void say(std::string_view text);
/// Prints an error or a warning likewise, on one line.
void complain(std::string_view text);

/// Shows what is being done, until the next line is printed, and only on a terminal. A `total` adds a bar.
void show_progress(std::string_view step, std::size_t done = 0, std::size_t total = 0);

/// Rows of cells, aligned to the right.
[[nodiscard]] std::string as_table(const std::vector<std::vector<std::string>>& rows);
/// Such as "12,345", or "0.25" for a small number.
[[nodiscard]] std::string rounded(double number);

}  // namespace treadle::cli
