#include "runtime/loading/plan_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "runtime/tuning/batch_trial.hpp"
#include "runtime/tuning/patterns.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

// Empty where the outputs agree.
std::string disagreement(const Tensor& got, const Tensor& expected, double tolerance) {
  if (got.shape() != expected.shape())
    return fmt::format("has shape {} in place of {}", to_text(got.shape()), to_text(expected.shape()));
  if (is_floating(got.dtype())) {
    const double error = distance(got, expected);
    const double largest = magnitude(expected);
    // On invented values a detector's scores are all far down a sigmoid's tail, which turns rounding into a few
    // percent.
    if (error <= std::clamp(largest / 8, 1e-6, 1e-4) || within_rounding(got, expected, tolerance)) return "";
    return fmt::format(
        "is off by {:.3g} where its largest value is {:.3g}, and {:.0f}% of an element's scale is allowed", error,
        largest, tolerance * 100);
  }
  const std::vector<double> left = to_doubles(got);
  const std::vector<double> right = to_doubles(expected);
  const auto wrong =
      std::transform_reduce(left.begin(), left.end(), right.begin(), std::size_t{0}, std::plus(), std::not_equal_to());
  return wrong * 20 <= left.size() ? "" : fmt::format("differs in {} of its {} elements", wrong, left.size());
}

// The example if there is one; or else the shape that the plan was tuned for, with a few rows.
Pattern pattern_to_check(const Signature& signature, const LoadOptions& options) {
  if (!options.example.empty()) return guess_patterns(signature, options).front().pattern;
  const auto candidates = candidate_axes(signature);
  std::vector<Shape> shapes;
  for (const ShapeRange& range : signature.profiles.front().shapes) {
    const int axis = candidates.empty() ? no_axis : candidates.front()[shapes.size()];
    shapes.push_back(range.opt);
    if (axis != no_axis) shapes.back()[axis] = std::clamp<std::int64_t>(2, range.min[axis], range.max[axis]);
  }
  return pattern_of(signature, options, shapes);
}

}  // namespace

void check_plan(const backend::HostEngine& reference, const Subject& plan, const LoadOptions& options) {
  if (options.progress) options.progress("comparing the plan with ONNX Runtime");
  const Pattern pattern = pattern_to_check(plan.signature, options);
  for (const unsigned variant : {0, 1}) {
    const bool as_given = variant == 0 && !options.example.empty();
    const std::vector<Tensor> request =
        as_given ? options.example : invent(plan.signature, pattern, {}, {variant, false});
    std::vector<Tensor> expected;
    try {
      expected = reference.run(views_of(request));
    } catch (const ModelError& error) {
      throw ModelError(
          fmt::format("the new plan cannot be checked, as the model rejects invented values; give an `example` ({})",
                      error.what()));
    }
    const std::vector<Tensor> got = plan.run(views_of(request));
    for (std::size_t i = 0; i < got.size(); ++i) {
      const std::string wrong =
          disagreement(got[i], expected[i], options.precision == "fp16" ? 0.05 : plan.tolerance(got[i].dtype()));
      if (wrong.empty()) continue;
      throw ModelError(
          fmt::format("the plan that TensorRT built disagrees with ONNX Runtime: output '{}' {}. Use another TensorRT "
                      "or the device "
                      "'cpu'; or, if that error is acceptable, turn `verify` off",
                      plan.signature.outputs[i].name, wrong));
    }
  }
}

}  // namespace treadle::runtime
