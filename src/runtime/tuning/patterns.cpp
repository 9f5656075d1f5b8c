#include "runtime/tuning/patterns.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/layout.hpp"
#include "runtime/tuning/batch_trial.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

// Small, and a multiple of the strides of most networks.
constexpr std::int64_t guessed_extent = 32;

Guess guess_for(const Signature& signature, const Profile& profile, const LoadOptions& options,
                std::span<const int> batch_axes) {
  Guess guess{.likely = true};
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    const ShapeRange& range = profile.shapes[i];
    // A plan built from a range without a preferred shape has one only because TensorRT demands it. An input that was
    // given no range took another's.
    const auto prefers = [](const auto& entry) { return !entry.second.opt.empty(); };
    const auto asked = options.shapes.find(signature.inputs[i].name);
    const bool has_preference = asked != options.shapes.end()
                                    ? prefers(*asked)
                                    : options.shapes.empty() || std::ranges::any_of(options.shapes, prefers);
    Shape shape = range.opt;
    // Never square: ONNX Runtime would keep the memory layout of the guess for every square shape.
    int guessed = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!batch_axes.empty() && std::cmp_equal(batch_axes[i], axis)) {
        shape[axis] = std::clamp<std::int64_t>(1, range.min[axis], range.max[axis]);
      } else if (range.min[axis] == range.max[axis]) {
        shape[axis] = range.min[axis];
      } else if (shape[axis] == -1 || !has_preference) {
        shape[axis] = std::clamp(guessed_extent * (1 + guessed++ % 2), range.min[axis], range.max[axis]);
        guess.likely = false;
      } else {
        guess.has_rivals = true;
      }
    }
    guess.pattern.push_back({.dtype = signature.inputs[i].dtype, .shape = std::move(shape)});
  }
  return guess;
}

}  // namespace

std::vector<Guess> guess_patterns(const Signature& signature, const LoadOptions& options) {
  if (!options.example.empty()) {
    try {
      Pattern pattern = arrange(signature.inputs, views_of(options.example));
      for (const TensorView& input : pattern) {
        if (input.place.on_card()) throw InvalidInput("it must be in host memory");
        if (input.size() == 0) throw InvalidInput("it is empty");
      }
      signature.check_ranges(pattern);
      return {{std::move(pattern), true}};
    } catch (const InvalidInput& error) {
      throw InvalidInput(fmt::format("the example is not a valid request: {}", error.what()));
    }
  }
  constexpr std::size_t most_profiles = 4;
  const auto candidates = candidate_axes(signature);
  std::vector<Guess> guesses;
  for (const Profile& profile :
       std::span(signature.profiles).first(std::min(most_profiles, signature.profiles.size()))) {
    guesses.push_back(
        guess_for(signature, profile, options, candidates.empty() ? std::span<const int>() : candidates.front()));
  }
  // Arenas are sized by the first shape that a lane prepares.
  std::ranges::stable_sort(guesses, std::greater(), [](const Guess& guess) { return total_bytes(guess.pattern); });
  return guesses;
}

Pattern pattern_of(const Signature& signature, const LoadOptions& options, const std::vector<Shape>& shapes) {
  if (shapes.size() != signature.inputs.size()) {
    throw InvalidInput(
        fmt::format("the model has {} input(s), and {} shape(s) were given", signature.inputs.size(), shapes.size()));
  }
  Pattern pattern;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    require_sound(shapes[i], signature.inputs[i].dtype);
    const bool has_example = !options.example.empty() && options.example[i].shape() == shapes[i];
    pattern.push_back(has_example ? options.example[i].view()
                                  : TensorView{.dtype = signature.inputs[i].dtype, .shape = shapes[i]});
  }
  return pattern;
}

}  // namespace treadle::runtime
