#include "base/text.hpp"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/failure.hpp"

namespace treadle::server {

void append_quoted(std::string& out, std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; })) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
}

std::string valid_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  std::string quoted;
  append_quoted(quoted, text);
  return nlohmann::json::parse(quoted).get<std::string>();
}

void append_shape(std::string& out, const Shape& shape) {
  out += '[';
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) out += ',';
    out += std::to_string(shape[axis]);
  }
  out += ']';
}

std::string shape_text(const Shape& shape) {
  std::string text;
  append_shape(text, shape);
  return text;
}

std::string read_text(const std::filesystem::path& path) {
  constexpr std::size_t most = std::size_t{16} << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char block[4096]; file.read(block, sizeof block).gcount() > 0;) {
    text.append(block, file.gcount());
    if (text.size() > most) refuse(Code::invalid, "{} is larger than 16 MiB", path.string());
  }
  if (!file.eof()) refuse(Code::invalid, "cannot read {}", path.string());
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines.emplace_back(line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0)));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return lines;
}

void log(std::string_view line) {
  std::string text = "treadle: ";
  // Further lines are indented, so that none can pass for an entry of its own.
  for (const unsigned char c : line) text += c == '\n' ? "\n  " : std::string(1, c < ' ' ? ' ' : c);
  std::fputs((text + '\n').c_str(), stderr);
}

}  // namespace treadle::server
