#include "runtime/tuning/padding_trial.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "core/time.hpp"
#include "runtime/tuning/batch_trial.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

int length_axis(const TensorSpec& spec, int batch_axis) {
  std::vector<int> varying;
  for (int axis = 0; std::cmp_less(axis, spec.shape.size()); ++axis) {
    if (spec.shape[axis] == -1) varying.push_back(axis);
  }
  if (spec.shape.size() > 1) std::erase(varying, batch_axis);
  if (varying.size() != 1) {
    throw InvalidInput(
        fmt::format("cannot pad input {}: it must have exactly one axis of varying length besides the batch{}",
                    to_text(spec), varying.empty() ? "; for PyTorch, let the length vary with `shapes`" : ""));
  }
  return varying.front();
}

Tensor filler_of(const TensorSpec& spec, double value) {
  if (is_floating(spec.dtype)) return from_doubles({value}, spec.dtype, {});
  if (std::abs(value) < 0x1p53) {
    // The low bytes of an int64: a value out of range wraps, and is caught, where a direct cast would be undefined.
    const auto whole = static_cast<std::int64_t>(value);
    Tensor filler = Tensor::copy_of({&whole, spec.dtype});
    if (to_doubles(filler).front() == value) return filler;
  }
  throw InvalidInput(fmt::format("cannot pad input {} with {}", to_text(spec), value));
}

std::vector<std::int64_t> buckets_up_to(std::int64_t longest, bool few) {
  std::set<std::int64_t> buckets{longest};
  if (few) {
    for (const std::int64_t eighths : {1, 2, 4, 6}) buckets.insert((longest * eighths + 7) / 8);
  } else {
    for (std::int64_t power = 8; power < longest; power *= 2) buckets.insert({power, std::min(longest, power * 3 / 2)});
  }
  return {buckets.begin(), buckets.end()};
}

// An input left out of `pad` keeps its length while the others' changes, which is the usual reason for a failed trial.
std::string remedy_for(const Signature& signature, const std::map<std::string, double>& fillers) {
  std::vector<std::string> left_out;
  for (const TensorSpec& spec : signature.inputs) {
    if (!fillers.contains(spec.name) && std::ranges::count(spec.shape, -1) > 1) left_out.push_back(spec.name);
  }
  if (left_out.empty()) return "name every input that has the length in `pad`, and give an `example`";
  return fmt::format("add '{}' to `pad`, or if the length is another there, give an `example`",
                     fmt::join(left_out, "' and '"));
}

/// One thread.
class PaddingTrial {
 public:
  PaddingTrial(const Subject& subject, const Pattern& pattern, const std::map<std::string, double>& fillers)
      : subject_(subject), pattern_(pattern) {
    const Signature& signature = subject.signature;
    const auto candidates = candidate_axes(signature);
    for (const auto& [name, value] : fillers) {
      const std::size_t position = position_of(signature.inputs, name, "input");
      const TensorSpec& spec = signature.inputs[position];
      const int axis = length_axis(spec, candidates.empty() ? no_axis : candidates.front()[position]);
      padding_.inputs.push_back({position, axis, filler_of(spec, value)});
    }
    const Padding::Input& lead = padding_.inputs.front();
    std::int64_t shortest = unbounded;
    std::int64_t longest = 0;
    for (const Profile& profile : signature.profiles) {
      shortest = std::min(shortest, profile.shapes[lead.position].min[lead.axis]);
      longest = std::max(longest, profile.shapes[lead.position].max[lead.axis]);
    }
    padding_.shortest = std::max<std::int64_t>(1, shortest);
    is_bounded_ = longest != unbounded;
    base_ = std::max(padding_.shortest, is_bounded_ ? longest / 8 : pattern[lead.position].shape[lead.axis]);
    longest_ = is_bounded_ ? longest : base_;
  }

  // Only lengths that the trial has reached are ever padded.
  Padding run() {
    std::ignore = shapes_at(base_);
    while (padding_.shortest < base_ && !takes(padding_.shortest))
      padding_.shortest = std::min(base_, 2 * padding_.shortest);
    if (!is_bounded_) reach_further();
    if (!is_bounded_ && padding_.shortest == longest_) throw ModelError(fmt::format("it took no length but {}", base_));
    // A model with no limit has no graphs to make, so its buckets can be many, and waste little.
    padding_.buckets = buckets_up_to(longest_, is_bounded_);
    std::erase_if(padding_.buckets, [&](std::int64_t bucket) { return bucket < padding_.shortest; });

    const std::vector<Shape> at_base = shapes_at(base_);
    for (std::size_t output = 0; output < at_base.size(); ++output) {
      for (int axis = 0; std::cmp_less(axis, at_base[output].size()); ++axis) {
        if (extent_at(longest_, output, axis) != at_base[output][axis]) padding_.outputs.push_back(fit(output, axis));
      }
    }
    // The first is odd, which makes a mask of one element 1: with nothing unmasked, attention sees the padding.
    unsigned variant = 1;
    for (const std::int64_t length :
         std::set{padding_.shortest, base_, base_ + 1, base_ + (longest_ - base_) / 3, longest_ - 1}) {
      if (length >= padding_.shortest && length <= longest_) check_length(length, {variant++, false});
    }
    // Padding with zeros changes a maximum only where all else is below zero.
    if (takes(base_, Style::negative)) check_length(base_, {1, false, Style::negative});
    return padding_;
  }

 private:
  [[nodiscard]] std::vector<Tensor> request_at(std::int64_t length, const Invention& invention = {0, false}) const {
    return invent(subject_.signature, pattern_at_length(padding_, pattern_, length), {}, invention);
  }

  [[nodiscard]] bool takes(std::int64_t length, Style style = Style::mild) const {
    try {
      subject_.run(views_of(request_at(length, {0, false, style})));
      return true;
    } catch (const ModelError&) {
      return false;
    } catch (const InvalidInput&) {
      return false;
    }
  }

  // Doubles the longest length while the model takes it, and is quick about it or has not gone far.
  void reach_further() {
    constexpr std::int64_t far_enough = 1 << 19;
    for (Duration last{}; longest_ < 4 * base_ || (longest_ < far_enough && last < std::chrono::milliseconds(25));
         longest_ *= 2) {
      const Time start = Clock::now();
      if (!takes(2 * longest_)) return;
      last = Clock::now() - start;
    }
  }

  void check_length(std::int64_t length, const Invention& invention) const {
    const std::vector<Tensor> request = request_at(length, invention);
    const std::vector<Tensor> expected = subject_.run(views_of(request));
    const std::int64_t far_bucket = padding_.bucket_for(std::min(longest_, 8 * std::max(base_, length)));
    for (const std::int64_t bucket : std::set{padding_.bucket_for(length), far_bucket})
      check(request, expected, length, bucket);
  }

  const std::vector<Shape>& shapes_at(std::int64_t length) {
    auto& shapes = shapes_[length];
    if (shapes.empty()) {
      for (const Tensor& output : subject_.run(views_of(request_at(length)))) shapes.push_back(output.shape());
    }
    return shapes;
  }

  std::int64_t extent_at(std::int64_t length, std::size_t output, int axis) {
    const Shape& shape = shapes_at(length)[output];
    if (std::cmp_greater_equal(axis, shape.size())) throw ModelError("an output's rank changes with the length");
    return shape[axis];
  }

  // The first length after `from` at which the extent is another; past the longest if there is none.
  std::int64_t next_change(std::int64_t from, std::size_t output, int axis) {
    const std::int64_t extent = extent_at(from, output, axis);
    if (extent_at(longest_, output, axis) == extent) return longest_ + 1;
    std::int64_t same = from;
    std::int64_t other = from + 1;
    while (extent_at(other, output, axis) == extent) {
      same = other;
      other = std::min(longest_, 2 * other - from);
    }
    while (other - same > 1) {
      const std::int64_t middle = (same + other) / 2;
      (extent_at(middle, output, axis) == extent ? same : other) = middle;
    }
    return other;
  }

  Padding::Output fit(std::size_t output, int axis) {
    const std::int64_t start = next_change(base_, output, axis);
    const std::int64_t extent = extent_at(start, output, axis);
    const std::int64_t stride = std::max(next_change(start, output, axis) - start, start - base_);
    return {output, axis, start, extent, stride, extent - extent_at(base_, output, axis)};
  }

  void check(const std::vector<Tensor>& request, const std::vector<Tensor>& expected, std::int64_t length,
             std::int64_t bucket) const {
    const std::vector<TensorView> shapes = padding_.at_length(views_of(request), bucket);
    std::vector<Tensor> padded;
    padded.reserve(request.size());
    for (std::size_t i = 0; i < request.size(); ++i)
      padded.push_back(padded_copy(request[i], shapes[i].shape, &padding_, i));
    const std::vector<Tensor> outputs = subject_.run(views_of(padded));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor cut = Tensor::copy_of(padding_.cut(i, outputs[i], length));
      if (within_rounding(cut, expected[i], subject_.tolerance(cut.dtype()))) continue;
      const std::string change =
          cut.shape() == expected[i].shape()
              ? fmt::format("by {:.3g}, where its largest value is {:.3g}", distance(cut, expected[i]),
                            magnitude(expected[i]))
              : fmt::format("from shape {} to {}", to_text(expected[i].shape()), to_text(cut.shape()));
      throw InvalidInput(fmt::format(
          "padding is not harmless for this model: padding a length of {} to {} changed output '{}' {}; pad its mask "
          "too, if it has one, or load it without `pad`",
          length, bucket, subject_.signature.outputs[i].name, change));
    }
  }

  const Subject& subject_;
  const Pattern& pattern_;
  Padding padding_;
  bool is_bounded_ = false;
  /// The lengths between which the outputs' extents are worked out.
  std::int64_t base_ = 0;
  std::int64_t longest_ = 0;
  std::map<std::int64_t, std::vector<Shape>> shapes_;
};

}  // namespace

Padding try_padding(const Subject& subject, const Pattern& pattern, const std::map<std::string, double>& fillers) {
  try {
    return PaddingTrial(subject, pattern, fillers).run();
  } catch (const ModelError& error) {
    throw InvalidInput(fmt::format("padding cannot be checked, as the model failed the trial's requests; {} ({})",
                                   remedy_for(subject.signature, fillers), error.what()));
  }
}

Pattern pattern_at_length(const Padding& padding, const Pattern& pattern, std::int64_t length) {
  Pattern resized = padding.at_length(pattern, length);
  for (const Padding::Input& input : padding.inputs) resized[input.position].data = nullptr;
  return resized;
}

}  // namespace treadle::runtime
