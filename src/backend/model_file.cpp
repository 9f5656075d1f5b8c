#include "backend/model_file.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <set>

#include "core/digest.hpp"
#include "os/files.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend {
namespace {

using namespace std::string_view_literals;

bool starts_as_plan(std::string_view bytes) {
  return bytes.starts_with("ftrt") || bytes.starts_with("vtrt") || bytes.starts_with("ptrt");
}

// Ultralytics writes a little-endian length and that much JSON before the plan.
std::optional<std::string_view> json_prefix(std::string_view bytes) {
  std::uint32_t length = 0;
  if (bytes.size() <= sizeof length || bytes[sizeof length] != '{') return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  const std::string_view json = bytes.substr(sizeof length, length);
  if (json.size() < length || !nlohmann::json::accept(json)) return std::nullopt;
  return json;
}

// Where the plan starts in a file that has its length in digits, and perhaps white space, before it.
std::optional<std::size_t> after_ascii_length(std::string_view bytes) {
  std::size_t length = 0;
  const auto [end, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), length);
  if (error != std::errc{}) return std::nullopt;
  const std::size_t start = bytes.find_first_not_of(" \t\r\n\0"sv, end - bytes.data());
  if (start == std::string_view::npos || !starts_as_plan(bytes.substr(start))) return std::nullopt;
  if (bytes.size() - start < length) {
    throw ModelError(fmt::format("the file is cut off: it holds {} of its plan's {} bytes; copy it again",
                                 bytes.size() - start, length));
  }
  return start;
}

void refuse_lookalikes(std::string_view bytes) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> lookalikes{{
      {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"},
      {"PK\x03\x04",
       "a zip archive, as PyTorch checkpoints are; load that with PyTorch and use from_torch, or export ONNX"},
      {"\x80\x02", "a Python pickle; load it with its own framework, and export ONNX"},
      {"\x80\x04", "a Python pickle; load it with its own framework, and export ONNX"},
      {"\x1f\x8b", "compressed with gzip; unpack it first"},
      {"<!", "a web page; download the model itself"},
      {"<html", "a web page; download the model itself"},
  }};
  if (bytes.empty()) throw ModelError("the file is empty; copy or export it again");
  for (const auto& [start, what] : lookalikes) {
    if (bytes.starts_with(start)) throw ModelError(fmt::format("the file is no model but {}", what));
  }
}

}  // namespace

ModelFile ModelFile::read(const std::filesystem::path& path) { return parse(path, os::read_file(path)); }

ModelFile ModelFile::parse(std::filesystem::path path, std::string bytes) {
  ModelFile file{.path = std::move(path), .bytes = std::move(bytes)};
  if (starts_as_plan(file.bytes)) return file;
  if (const auto json = json_prefix(file.bytes)) {
    file.metadata = *json;
    file.bytes.erase(0, sizeof(std::uint32_t) + json->size());
    return file;
  }
  if (const auto start = after_ascii_length(file.bytes)) {
    file.bytes.erase(0, *start);
    return file;
  }
  refuse_lookalikes(file.bytes);
  // A plan's header is undocumented and may change, so a file named as one is left for TensorRT to judge.
  const std::string extension = file.path.extension();
  const bool named_as_plan = extension == ".engine" || extension == ".plan" || extension == ".trt";
  constexpr char ir_version_tag = 0x08;
  if (file.bytes.front() == ir_version_tag || extension == ".onnx") {
    file.format = Format::onnx;
  } else if (!named_as_plan) {
    throw ModelError("the file is neither a TensorRT plan nor ONNX; export the model as one of those");
  }
  return file;
}

std::string ModelFile::fingerprint() const {
  std::string digests = digest(bytes);
  for (const std::filesystem::path& weights : weight_files()) digests += digest(os::read_file(weights));
  return digests;
}

std::vector<std::filesystem::path> ModelFile::weight_files() const {
  std::vector<std::filesystem::path> files;
  if (format != Format::onnx) return files;
  // The key of an external tensor's "location" entry, and the tag of its value, as protobuf encodes them.
  constexpr std::string_view marker = "\x0a\x08location\x12";
  std::set<std::string> locations;
  for (std::size_t at = bytes.find(marker); at != std::string::npos; at = bytes.find(marker, at)) {
    at += marker.size();
    if (at + 2 > bytes.size()) break;
    std::size_t length = static_cast<unsigned char>(bytes[at++]);
    if (length >= 0x80) length += (static_cast<unsigned char>(bytes[at++]) - std::size_t{1}) << 7;
    locations.insert(bytes.substr(at, length));
  }
  for (const std::string& location : locations) {
    std::error_code unreadable;
    const std::filesystem::path weights = path.parent_path() / location;
    if (is_regular_file(weights, unreadable)) files.push_back(weights);
  }
  return files;
}

std::string metadata_prefix(std::string_view json) {
  const auto length = static_cast<std::uint32_t>(json.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(json);
}

std::string builder_of(std::string_view plan) {
  if (plan.starts_with("vtrt")) return "TensorRT-RTX";
  if (plan.starts_with("ptrt")) return "TensorRT 8.5 or older";
  constexpr std::size_t version_at = 24;
  if (!plan.starts_with("ftrt") || plan.size() < version_at + 3) return "";
  const auto part = [&](std::size_t i) { return static_cast<unsigned char>(plan[version_at + i]); };
  return fmt::format("TensorRT {}.{}.{}", part(0), part(1), part(2));
}

}  // namespace treadle::backend
