#include "runtime/loading/plan_ranges.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "runtime/tuning/batch_trial.hpp"

namespace treadle::runtime {
namespace {

constexpr std::int64_t usual_most_rows = 64;
constexpr std::int64_t usual_rows_to_tune_for = 16;

struct OpenAxis {
  std::size_t input, position;
  bool is_batch;
  std::string name;
  std::int64_t min, opt, max;

  [[nodiscard]] bool has_range() const { return max != unbounded; }
  [[nodiscard]] bool goes_with(const OpenAxis& other) const {
    return name.empty() || other.name.empty() ? is_batch && other.is_batch : name == other.name;
  }
};

std::vector<OpenAxis> open_axes(const Signature& signature, const Profile& asked) {
  const auto candidates = candidate_axes(signature);
  std::vector<OpenAxis> axes;
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    const auto& [min, opt, max] = asked.shapes[i];
    for (std::size_t axis = 0; axis < min.size(); ++axis) {
      if (signature.inputs[i].shape[axis] != -1) continue;
      const bool is_batch = !candidates.empty() && std::cmp_equal(candidates.front()[i], axis);
      axes.push_back({i, axis, is_batch, signature.axis_names[i][axis], min[axis], opt[axis], max[axis]});
    }
  }
  return axes;
}

}  // namespace

std::map<std::string, ShapeRange> plan_ranges(const Signature& signature, const LoadOptions& options) {
  const Profile asked = Signature::of(signature.inputs, signature.outputs, options.shapes).profiles.front();
  const std::vector<OpenAxis> axes = open_axes(signature, asked);
  const OpenAxis usual_batch{.min = 1, .opt = -1, .max = options.max_batch != 0 ? options.max_batch : usual_most_rows};
  std::map<std::string, ShapeRange> ranges;
  std::vector<std::string> unknown;
  for (const OpenAxis& axis : axes) {
    const TensorSpec& input = signature.inputs[axis.input];
    const auto kin =
        std::ranges::find_if(axes, [&](const OpenAxis& other) { return other.has_range() && axis.goes_with(other); });
    if (!axis.has_range() && kin == axes.end() && !axis.is_batch) {
      if (!std::ranges::contains(unknown, to_text(input))) unknown.push_back(to_text(input));
      continue;
    }
    const OpenAxis& given = axis.has_range() ? axis : kin != axes.end() ? *kin : usual_batch;
    const std::int64_t usual = axis.is_batch ? std::clamp(usual_rows_to_tune_for, given.min, given.max) : given.max;
    ShapeRange& range = ranges.try_emplace(input.name, ShapeRange{input.shape, input.shape, input.shape}).first->second;
    range.min[axis.position] = given.min;
    range.opt[axis.position] = given.opt != -1 ? given.opt : usual;
    range.max[axis.position] = given.max;
  }
  if (!unknown.empty()) {
    throw Unbuildable(
        fmt::format("TensorRT needs to know how large input {} can be; give the smallest and largest "
                    "shape in `shapes`",
                    fmt::join(unknown, " and input ")));
  }
  return ranges;
}

}  // namespace treadle::runtime
