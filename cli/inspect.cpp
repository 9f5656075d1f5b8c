#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "backend/model_file.hpp"
#include "core/layout.hpp"
#include "json.hpp"
#include "loading.hpp"
#include "runtime/service.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

// An extent with no limit or no preference reads as -1.
Json range_json(ShapeRange range) {
  std::ranges::replace(range.max, unbounded, -1);
  return {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
}

// Only inputs that have a range worth telling.
Json profiles_of(const Signature& signature) {
  Json profiles = Json::array();
  for (const Profile& profile : signature.profiles) {
    Json ranges = Json::object();
    for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
      const ShapeRange& range = profile.shapes[i];
      const bool is_open = range.opt == signature.inputs[i].shape;
      if (!is_open) ranges[signature.inputs[i].name] = range_json(range);
      if (signature.is_shape_tensor(i)) ranges[signature.inputs[i].name] = {{"values", range_json(*profile.values[i])}};
    }
    if (!ranges.empty()) profiles.push_back(ranges);
  }
  return profiles;
}

// A description is a line with the name, and then lines that each have a topic and, from a fixed column, its text.
Json decisions_of(const Model& model) {
  constexpr std::size_t text_column = 12;
  Json decisions = Json::object();
  std::istringstream lines(model.describe());
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("  ") || line.size() < text_column || line[2] == ' ') continue;
    const std::string topic = line.substr(2, line.find_last_not_of(' ', text_column - 1) - 1);
    if (topic != "input" && topic != "output" && topic != "back end")
      decisions[topic].push_back(line.substr(text_column));
  }
  return decisions;
}

void say_profiles(const Json& profiles) {
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    for (const auto& [name, entry] : profiles[i].items()) {
      const Json& range = entry.contains("values") ? entry["values"] : entry;
      const auto shape = [&](const char* end) { return to_text(range[end].get<Shape>()); };
      say(fmt::format("  profile {} '{}' {}from {} to {}, tuned for {}", i, name,
                      entry.contains("values") ? "holds values " : "", shape("min"), shape("max"), shape("opt")));
    }
  }
}

void say_metadata(const Json& metadata) {
  constexpr std::size_t most_shown = 100;
  for (const auto& [key, value] : metadata.items()) {
    const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
    say(fmt::format("  metadata  {}: {:.{}}{}", key, text, most_shown, text.size() > most_shown ? "..." : ""));
  }
}

// What a plan says of itself where it cannot be loaded, which is when people most want to know.
void say_plan_header(const std::filesystem::path& path, bool json) {
  backend::ModelFile file;
  try {
    file = backend::ModelFile::read(path);
  } catch (const ModelError&) {
    return;
  }
  const std::string builder = backend::builder_of(file.bytes);
  if (builder.empty()) return;
  const Json metadata = Json::parse(file.metadata);
  if (json) return say_json({{"model", path.filename()}, {"built_by", builder}, {"metadata", metadata}});
  say(fmt::format("{}\n  plan      {}, built by {}", path.filename().string(), size_text(file.bytes.size()), builder));
  say_metadata(metadata);
}

Model load_or_say_header(const ModelArguments& source, bool json) {
  try {
    return load(source.path, load_options(source));
  } catch (const ModelError&) {
    say_plan_header(source.path, json);
    throw;
  }
}

}  // namespace

Status inspect(const ModelArguments& source, bool json) {
  const Model model = load_or_say_header(source, json);
  const backend::Facts& facts = model.state()->facts();
  const Json profiles = profiles_of(facts.signature);
  const Json metadata = Json::parse(facts.metadata);
  if (!json) {
    say(model.describe());
    say_profiles(profiles);
    say_metadata(metadata);
    return Status::done;
  }
  const auto listed = [](const std::vector<TensorSpec>& specs) {
    Json list = Json::array();
    for (const TensorSpec& spec : specs) list.push_back(to_json(spec));
    return list;
  };
  say_json({{"model", model.state()->name()},
            {"backend", facts.backend},
            {"inputs", listed(model.inputs())},
            {"outputs", listed(model.outputs())},
            {"profiles", profiles},
            {"metadata", metadata},
            {"decisions", decisions_of(model)}});
  return Status::done;
}

}  // namespace treadle::cli
