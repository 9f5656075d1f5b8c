#include "core/signature.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle {
namespace {

std::string names_text(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const TensorSpec& spec : specs) names.push_back("'" + spec.name + "'");
  return fmt::to_string(fmt::join(names, ", "));
}

std::string range_text(std::int64_t least, std::int64_t most) {
  if (least == most) return std::to_string(least);
  return most == unbounded ? fmt::format("{} or more", least) : fmt::format("{} to {}", least, most);
}

// The first thing about a request that a profile does not take.
struct Misfit {
  enum class Kind { rank, extent, value };
  Kind kind;
  std::size_t input;
  std::size_t index = 0;
  std::int64_t given = 0;
};

std::optional<Misfit> find_misfit(const Signature& signature, const Profile& profile, std::span<const TensorView> given,
                                  std::span<const int> free_axes) {
  for (std::size_t input = 0; input < given.size(); ++input) {
    if (std::ranges::contains(signature.any_rank, input)) continue;
    const Shape& shape = given[input].shape;
    const ShapeRange& range = profile.shapes[input];
    if (shape.size() != range.min.size()) return Misfit{Misfit::Kind::rank, input};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!free_axes.empty() && free_axes[input] == static_cast<int>(axis)) continue;
      if (shape[axis] < range.min[axis] || shape[axis] > range.max[axis]) {
        return Misfit{Misfit::Kind::extent, input, axis, shape[axis]};
      }
    }
    if (!signature.is_shape_tensor(input) || given[input].data == nullptr) continue;
    const ShapeRange& bounds = *profile.values[input];
    const std::vector<double> values = to_doubles(Tensor::copy_of(given[input]));
    for (std::size_t i = 0; i < std::min(values.size(), bounds.min.size()); ++i) {
      if (values[i] < static_cast<double>(bounds.min[i]) || values[i] > static_cast<double>(bounds.max[i])) {
        return Misfit{Misfit::Kind::value, input, i, static_cast<std::int64_t>(std::clamp(values[i], -9e18, 9e18))};
      }
    }
  }
  return std::nullopt;
}

std::string explain(const Signature& signature, const Profile& profile, const Misfit& misfit, const Shape& shape) {
  const TensorSpec& spec = signature.inputs[misfit.input];
  if (misfit.kind == Misfit::Kind::rank) {
    return fmt::format("input '{}' has shape {} of rank {}, and the model takes rank {}: {}", spec.name, to_text(shape),
                       shape.size(), spec.shape.size(), to_text(spec.shape));
  }
  const bool is_value = misfit.kind == Misfit::Kind::value;
  const ShapeRange& range = is_value ? *profile.values[misfit.input] : profile.shapes[misfit.input];
  return fmt::format("input '{}' has shape {}: {} {} is {}, and the model takes {}", spec.name, to_text(shape),
                     is_value ? "value" : "axis", misfit.index, misfit.given,
                     range_text(range.min[misfit.index], range.max[misfit.index]));
}

ShapeRange range_of(const TensorSpec& spec) {
  ShapeRange range{spec.shape, spec.shape, spec.shape};
  std::ranges::replace(range.min, -1, 0);
  std::ranges::replace(range.max, -1, unbounded);
  return range;
}

ShapeRange narrowed(const TensorSpec& spec, ShapeRange wanted) {
  const ShapeRange allowed = range_of(spec);
  const std::size_t rank = spec.shape.size();
  if (wanted.opt.empty()) wanted.opt = Shape(rank, -1);
  bool sound = wanted.min.size() == rank && wanted.opt.size() == rank && wanted.max.size() == rank;
  for (std::size_t axis = 0; sound && axis < rank; ++axis) {
    const std::int64_t best = wanted.opt[axis] == -1 ? wanted.min[axis] : wanted.opt[axis];
    sound =
        std::ranges::is_sorted(Shape{allowed.min[axis], wanted.min[axis], best, wanted.max[axis], allowed.max[axis]});
  }
  if (!sound) {
    throw InvalidInput(fmt::format("the shapes {} to {} are not a range within input {}", to_text(wanted.min),
                                   to_text(wanted.max), to_text(spec)));
  }
  return wanted;
}

void check_view(const TensorSpec& spec, const TensorView& tensor) {
  if (tensor.dtype != spec.dtype) {
    throw InvalidInput(fmt::format("input '{}' is {}, and the model takes {}; convert it first", spec.name,
                                   name_of(tensor.dtype), name_of(spec.dtype)));
  }
  require_sound(tensor.shape, tensor.dtype);
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    throw InvalidInput(
        fmt::format("input '{}' has {} strides for {} axes", spec.name, tensor.strides.size(), tensor.shape.size()));
  }
  if (tensor.data == nullptr && tensor.size() > 0) throw InvalidInput(fmt::format("input '{}' has no data", spec.name));
}

}  // namespace

Signature Signature::of(std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs,
                        const std::map<std::string, ShapeRange>& ranges) {
  Profile profile;
  for (const TensorSpec& spec : inputs) profile.shapes.push_back(range_of(spec));
  for (const auto& [name, range] : ranges) {
    const std::size_t input = position_of(inputs, name, "input");
    profile.shapes[input] = narrowed(inputs[input], range);
  }
  return {.inputs = std::move(inputs), .outputs = std::move(outputs), .profiles = {std::move(profile)}};
}

bool Signature::is_shape_tensor(std::size_t input) const noexcept {
  return input < profiles.front().values.size() && profiles.front().values[input].has_value();
}

std::optional<std::size_t> Signature::profile_for(std::span<const TensorView> given) const {
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    if (!find_misfit(*this, profiles[i], given, {})) return i;
  }
  return std::nullopt;
}

void Signature::check_ranges(std::span<const TensorView> given, std::span<const int> free_axes) const {
  const auto fits = [&](const Profile& profile) { return !find_misfit(*this, profile, given, free_axes); };
  if (std::ranges::any_of(profiles, fits)) return;
  std::vector<std::string> reasons;
  for (const Profile& profile : profiles) {
    const Misfit misfit = *find_misfit(*this, profile, given, free_axes);
    const std::string prefix = profiles.size() > 1 ? fmt::format("in profile {}, ", reasons.size()) : "";
    reasons.push_back(prefix + explain(*this, profile, misfit, given[misfit.input].shape));
  }
  throw InvalidInput(fmt::to_string(fmt::join(reasons, "; ")));
}

std::vector<std::pair<std::int64_t, std::int64_t>> Signature::extents_allowed(std::span<const TensorView> given,
                                                                              std::span<const int> free_axes) const {
  std::vector<std::pair<std::int64_t, std::int64_t>> allowed;
  for (const Profile& profile : profiles) {
    if (find_misfit(*this, profile, given, free_axes)) continue;
    std::int64_t least = 0;
    std::int64_t most = unbounded;
    for (std::size_t input = 0; input < given.size(); ++input) {
      if (free_axes[input] == no_axis) continue;
      least = std::max(least, profile.shapes[input].min[free_axes[input]]);
      most = std::min(most, profile.shapes[input].max[free_axes[input]]);
    }
    if (least <= most) allowed.emplace_back(least, most);
  }
  return allowed;
}

std::size_t position_of(const std::vector<TensorSpec>& specs, std::string_view name, std::string_view role,
                        std::size_t likely) {
  const TensorSpec* found = find_named(specs, name, likely);
  if (found == nullptr) {
    throw InvalidInput(fmt::format("there is no {} '{}'; the model has {}", role, name, names_text(specs)));
  }
  return static_cast<std::size_t>(found - specs.data());
}

std::vector<TensorView> arrange(const std::vector<TensorSpec>& specs, Inputs given) {
  if (!given.names.empty()) {
    if (given.names.size() != given.tensors.size()) throw InvalidInput("name every input, or none");
    std::vector<TensorView> ordered(specs.size());
    std::vector<bool> seen(specs.size());
    for (std::size_t i = 0; i < given.names.size(); ++i) {
      const std::size_t position = position_of(specs, given.names[i], "input", i);
      if (seen[position]) throw InvalidInput(fmt::format("input '{}' is given twice", given.names[i]));
      seen[position] = true;
      ordered[position] = std::move(given.tensors[i]);
    }
    for (std::size_t i = 0; i < specs.size(); ++i) {
      if (!seen[i]) throw InvalidInput(fmt::format("input {} is missing", to_text(specs[i])));
    }
    given.tensors = std::move(ordered);
  }
  if (given.tensors.size() != specs.size()) {
    throw InvalidInput(fmt::format("the model takes {} input{} ({}), and got {}", specs.size(),
                                   specs.size() == 1 ? "" : "s", names_text(specs), given.tensors.size()));
  }
  for (std::size_t i = 0; i < specs.size(); ++i) check_view(specs[i], given.tensors[i]);
  return std::move(given.tensors);
}

std::string to_text(const TensorSpec& spec) {
  return fmt::format("'{}' {} {}", spec.name, name_of(spec.dtype), to_text(spec.shape));
}

}  // namespace treadle
