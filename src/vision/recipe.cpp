#include "vision/recipe.hpp"

#include <fmt/format.h>

#include "treadle/errors.hpp"
#include "vision/geometry.hpp"

namespace treadle::vision {
namespace {

// The user's size, the model's fixed one, a plan's best, the metadata's, or else the family's.
pictures::Size choose_size(const Signature& signature, const Notes& notes, const Family& family,
                           const std::optional<pictures::Size>& asked) {
  const pictures::Size fixed = size_in(signature.inputs.front().shape);
  const ShapeRange& range = signature.profiles.front().shapes.front();
  Shape best = range.opt.size() == 4 ? range.opt : Shape(4, -1);
  for (std::size_t axis = 0; axis < best.size(); ++axis) {
    if (best[axis] == -1 && range.max[axis] != unbounded) best[axis] = range.max[axis];
  }
  const pictures::Size tuned = size_in(best);
  const pictures::Size usual = notes.size.value_or(family.resizing.size);
  const pictures::Size size = asked.value_or(
      pictures::Size{tuned.width > 0 ? tuned.width : usual.width, tuned.height > 0 ? tuned.height : usual.height});
  if ((fixed.width > 0 && fixed.width != size.width) || (fixed.height > 0 && fixed.height != size.height)) {
    throw InvalidInput(fmt::format("size is {}x{}, and the model takes only {}", size.width, size.height,
                                   to_text(signature.inputs.front())));
  }
  check_size(size);
  return size;
}

}  // namespace

void check_options(const DetectorOptions& options) {
  for (const auto& [name, value] : {std::pair{"score", options.score}, {"overlap", options.overlap}}) {
    if (value && !(*value >= 0 && *value <= 1))
      throw InvalidInput(fmt::format("{} is {}, and may be 0 to 1", name, *value));
  }
  if (options.max_results.value_or(1) < 1)
    throw InvalidInput(fmt::format("max_results is {}, and must be 1 or more", *options.max_results));
  if (options.max_pixels < 1)
    throw InvalidInput(fmt::format("max_pixels is {}, and must be 1 or more", options.max_pixels));
  if (options.size) check_size(*options.size);
}

Recipe::Recipe(const Signature& signature, const std::string& metadata, const DetectorOptions& options)
    : outline{.notes = Notes::parse(metadata)},
      family(choose_family(signature, outline.notes, options.family)),
      resizing(family.resizing),
      score(options.score.value_or(family.score)),
      overlap(options.overlap.value_or(family.overlap)),
      max_results(options.max_results.value_or(family.max_results)),
      names(options.names),
      bgr(options.bgr),
      max_pixels(options.max_pixels) {
  const TensorSpec& input = signature.inputs.front();
  outline.size = resizing.size = choose_size(signature, outline.notes, family, options.size);
  resizing.antialias = options.antialias.value_or(family.resizing.antialias);
  // A model that takes levels normalises them itself.
  format = input.dtype == DType::uint8 ? pictures::Format{.channels = family.format.channels} : family.format;
  format.channels_last = has_channels_last(input.shape);
  format.dtype = input.dtype;
}

void Recipe::learn(std::vector<Tensor> blank) {
  outline.blank = std::move(blank);
  const Head head = family.read(outline, std::vector<TensorView>(outline.blank.begin(), outline.blank.end()));
  keypoints = head.keypoints;
  const bool knows_classes = head.levels[0].label.data == nullptr;
  if (knows_classes && !names.empty() && std::ssize(names) != head.classes)
    throw InvalidInput(fmt::format("names has {} entries, and the model has {} classes", names.size(), head.classes));
  if (names.empty()) names = outline.notes.names;
  if (names.empty() && !family.subject.empty()) names.emplace_back(family.subject);
  while (knows_classes && std::ssize(names) < head.classes) names.push_back(std::to_string(names.size()));
}

Shape Recipe::input_shape(std::int64_t rows) const { return batch_shape(format, resizing.size, rows); }

Search Recipe::search(std::span<const TensorView> outputs, pictures::Size picture) const {
  const pictures::Placement placement = pictures::place(picture, resizing);
  const auto back = [](int offset, double scale, int extent) {
    return Return{static_cast<float>(offset), static_cast<float>(scale), static_cast<float>(extent)};
  };
  return {.head = family.read(outline, outputs),
          .score = score,
          .overlap = overlap,
          .most_results = max_results,
          .x = back(placement.left, placement.scale_x, picture.width),
          .y = back(placement.top, placement.scale_y, picture.height)};
}

}  // namespace treadle::vision
