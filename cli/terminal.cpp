#include "terminal.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>
#include <utility>

#include "os/environment.hpp"

namespace treadle::cli {
namespace {

std::mutex screen_mutex;
bool progress_is_shown = false;

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    shown += (code < ' ' && letter != '\n') || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return shown;
}

bool write_line(std::FILE* stream, const std::string& line, bool is_progress) {
  const std::scoped_lock lock(screen_mutex);
  if (std::exchange(progress_is_shown, is_progress)) std::fputs("\r\x1b[K", stderr);
  return std::fputs(line.c_str(), stream) != EOF && std::fflush(stream) != EOF;
}

}  // namespace

void say(std::string_view text) {
  if (!write_line(stdout, printable(text) + '\n', false))
    throw std::system_error(errno, std::generic_category(), "cannot write the results");
}

void complain(std::string_view text) {
  std::string line = "treadle: " + printable(text);
  std::ranges::replace(line, '\n', ' ');
  write_line(stderr, line + '\n', false);
}

void show_progress(std::string_view step, std::size_t done, std::size_t total) {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || os::environment("TERM") == "dumb") return;
  constexpr std::size_t width = 24;
  std::string line = total == 0 ? "" : fmt::format("[{:#<{}}", "", width * done / total);
  if (total != 0) line = fmt::format("{:<{}}] {}/{} ", line, width + 1, done, total);
  line += printable(step.substr(0, step.find('\n')));
  // A line that wraps could not be erased.
  write_line(stderr, line.substr(0, (window.ws_col == 0 ? 80 : window.ws_col) - 1), true);
}

std::string as_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const auto& row : rows) {
    if (!table.empty()) table += '\n';
    for (std::size_t i = 0; i < row.size(); ++i) table += fmt::format("{:>{}}", row[i], widths[i] + 2);
  }
  return table;
}

std::string rounded(double number) {
  if (number < 100) return fmt::format("{:.3g}", number);
  std::string digits = fmt::format("{:.0f}", number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

}  // namespace treadle::cli
