#include "loading.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "files.hpp"
#include "terminal.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

// Removes and returns all that stands before the separator.
std::string_view take_until(std::string_view& text, char separator, std::size_t from = 0) {
  const std::string_view piece = text.substr(0, text.find(separator, from));
  text.remove_prefix(std::min(text.size(), piece.size() + 1));
  return piece;
}

std::pair<std::string, Shape> parse_shape(std::string_view entry) {
  const auto malformed = [&] {
    return InvalidInput(fmt::format("'{}' is not a name and a shape, such as images:1x3x640x640", entry));
  };
  const std::size_t colon = entry.rfind(':');
  if (colon == std::string_view::npos || colon == 0 || entry.ends_with(':') || entry.ends_with('x')) throw malformed();
  std::string_view name = entry.substr(0, colon);
  // Where the shell has left them.
  if (name.size() > 2 && name.starts_with('\'') && name.ends_with('\'')) name = name.substr(1, name.size() - 2);
  Shape shape;
  for (std::string_view extents = entry.substr(colon + 1); extents != "scalar" && !extents.empty();) {
    const std::string_view digits = take_until(extents, 'x');
    shape.push_back(0);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), shape.back());
    if (error != std::errc{} || end != digits.data() + digits.size() || shape.back() < 0) throw malformed();
  }
  return {std::string(name), shape};
}

// As in trtexec, --shapes or --optShapes alone fixes an input's shape. Here a range needs no --optShapes.
std::map<std::string, ShapeRange> ranges_of(const ModelArguments& model) {
  const auto least = parse_shapes(model.min_shapes);
  const auto most = parse_shapes(model.max_shapes);
  auto usual = parse_shapes(model.opt_shapes);
  usual.merge(parse_shapes(model.shapes));
  std::map<std::string, ShapeRange> ranges;
  for (const auto& [name, shape] : usual) ranges[name] = {shape, shape, shape};
  for (const auto* bounds : {&least, &most}) {
    for (const auto& [name, shape] : *bounds) {
      if (!least.contains(name) || !most.contains(name))
        throw InvalidInput(fmt::format("input '{}' needs both --minShapes and --maxShapes", name));
      (bounds == &least ? ranges[name].min : ranges[name].max) = shape;
    }
  }
  return ranges;
}

}  // namespace

std::map<std::string, Shape> parse_shapes(std::string_view text) {
  std::map<std::string, Shape> shapes;
  while (!text.empty()) {
    text.remove_prefix(std::min(text.size() - 1, text.find_first_not_of(' ')));
    const std::string_view entry = take_until(text, ',', text.starts_with('\'') ? text.find('\'', 1) : 0);
    const auto [place, is_new] = shapes.insert(parse_shape(entry));
    if (!is_new) throw InvalidInput(fmt::format("input '{}' is given two shapes", place->first));
  }
  return shapes;
}

LoadOptions load_options(const ModelArguments& model) {
  LoadOptions options = model.options;
  options.shapes = ranges_of(model);
  options.progress = [](std::string_view step) { show_progress(step); };
  options.warn = complain;
  if (!model.example.empty()) {
    options.make_example = [saved = SavedRequest(model.example)](const std::vector<TensorSpec>& inputs) {
      return saved.arranged(inputs);
    };
  }
  return options;
}

OutputFile::OutputFile(const std::filesystem::path& path, const ModelArguments& model,
                       const std::vector<std::string>& inputs)
    : watch_([path](const std::filesystem::path& file) { refuse_to_replace(path, file); }) {
  if (path.empty()) return;
  std::vector<std::filesystem::path> named{model.path};
  for (const auto& request : {model.example, inputs}) {
    for (const std::string& argument : request) named.push_back(name_and_file(argument).second);
  }
  target_ = prepare_output(path, named);
}

}  // namespace treadle::cli
