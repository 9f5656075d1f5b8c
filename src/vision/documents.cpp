#include "vision/documents.hpp"

#include <nlohmann/json.hpp>

namespace treadle::vision {
namespace {

using nlohmann::json;

std::string dumped(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

// Python's text for a dictionary of numbers and strings, or a list of numbers, as JSON.
std::string python_to_json(std::string_view text) {
  std::string converted;
  char quote = 0;
  const bool is_dictionary = text.starts_with('{');
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && is_dictionary && letter >= '0' && letter <= '9') {
      const std::size_t end = std::min(text.size(), text.find_first_not_of("0123456789", i));
      converted.append(1, '"').append(text.substr(i, end - i)).push_back('"');
      i = end - 1;
    } else if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
      converted += '"';
    } else if (letter == '\\' && i + 1 < text.size()) {
      const char escaped = text[++i];
      converted += escaped == '\'' ? "'" : escaped == 'x' ? "\\u00" : std::string{'\\', escaped};
    } else {
      converted += letter == '"' ? "\\\"" : std::string(1, letter);
    }
  }
  return converted;
}

// ONNX holds each value as Python's text for it, and a plan as JSON.
json noted_value(const json& metadata, const char* key) {
  const json value = metadata.value(key, json());
  return value.is_string() ? json::parse(python_to_json(value.get<std::string>()), nullptr, false) : value;
}

std::optional<std::pair<int, int>> noted_pair(const json& metadata, const char* key) {
  const json value = noted_value(metadata, key);
  const auto is_count = [](const json& part) { return part.is_number_integer() && part >= 1 && part <= 65536; };
  if (!value.is_array() || value.size() != 2 || !is_count(value[0]) || !is_count(value[1])) return std::nullopt;
  return std::pair<int, int>(value[0], value[1]);
}

}  // namespace

Notes Notes::parse(const std::string& metadata) {
  const json all = json::parse(metadata, nullptr, false);
  Notes notes;
  if (!all.is_object()) return notes;
  if (const json task = all.value("task", json()); task.is_string()) notes.task = task;
  if (const auto size = noted_pair(all, "imgsz")) notes.size = {size->second, size->first};
  if (const auto shape = noted_pair(all, "kpt_shape"); shape && shape->second >= 2 && shape->second <= 3)
    std::tie(notes.keypoints, notes.values_per_keypoint) = *shape;
  const json names = noted_value(all, "names");
  for (std::size_t i = 0; names.is_structured() && i < names.size(); ++i) {
    const json name = names.is_array() ? names[i] : names.value(std::to_string(i), json());
    notes.names.push_back(name.is_string() ? name.get<std::string>() : std::to_string(i));
  }
  return notes;
}

std::string to_settings(const DetectorOptions& options) {
  json settings{
      {"family", options.family}, {"names", options.names}, {"bgr", options.bgr}, {"max_pixels", options.max_pixels}};
  if (options.antialias) settings["antialias"] = *options.antialias;
  if (options.score) settings["score"] = *options.score;
  if (options.overlap) settings["overlap"] = *options.overlap;
  if (options.max_results) settings["max_results"] = *options.max_results;
  if (options.size) settings["size"] = {options.size->width, options.size->height};
  return dumped(settings);
}

DetectorOptions from_settings(const std::string& settings) {
  const json given = json::parse(settings);
  DetectorOptions options{
      .family = given["family"], .names = given["names"], .bgr = given["bgr"], .max_pixels = given["max_pixels"]};
  if (given.contains("antialias")) options.antialias = given["antialias"].get<bool>();
  if (given.contains("score")) options.score = given["score"].get<float>();
  if (given.contains("overlap")) options.overlap = given["overlap"].get<float>();
  if (given.contains("max_results")) options.max_results = given["max_results"].get<int>();
  if (given.contains("size")) options.size = {given["size"][0], given["size"][1]};
  return options;
}

std::string to_metadata(const Recipe& recipe, const std::string& device) {
  const auto shortest = [](float value) { return std::round(value * 1e6) / 1e6; };
  return dumped({{"family", recipe.family.name},
                 {"names", recipe.names},
                 {"size", {recipe.resizing.size.width, recipe.resizing.size.height}},
                 {"score", shortest(recipe.score)},
                 {"overlap", shortest(recipe.overlap)},
                 {"device", device}});
}

std::pair<std::string, std::vector<std::string>> from_metadata(const std::string& metadata) {
  const json given = json::parse(metadata);
  return {given["family"], given["names"]};
}

}  // namespace treadle::vision
