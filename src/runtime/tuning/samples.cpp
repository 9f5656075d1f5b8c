#include "runtime/tuning/samples.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

constexpr std::size_t sample_count = 4;

// `draw` is uniform in [0, 1), as in the next.
double vary_float(double value, double draw, DType dtype, const Invention& invention) {
  const double scale = std::array{1.0, 0.5, 0.1, 0.75}[invention.variant % 4];
  const double mild = (value == 0 || !std::isfinite(value) ? draw : value * (1 - draw / 2)) * scale;
  switch (invention.style) {
    case Style::mild:
      return mild;
    case Style::quiet:
      return mild * (size_of(dtype) < 4 ? 1e-4 : 1e-9);
    case Style::negative:
      return -std::abs(mild);
    case Style::wide:
      break;
  }
  return (2 * draw - 1) * std::array{1e3, 1e-3, 30.0}[invention.variant % 3];
}

double vary_integer(double value, double draw, DType dtype, const Invention& invention) {
  if (invention.style == Style::quiet) return 0;
  if (dtype != DType::boolean && invention.style == Style::wide) return std::floor(100 * draw);

  if (value != 0 && draw < 0.5) return value;
  const double share_of_ones = std::array{0.8, 0.5, 0.2, 0.65}[invention.variant % 4];
  return std::fmod(2 * draw, 1) < share_of_ones ? 1 : 0;
}

Tensor vary(const TensorView& pattern, std::size_t input, Invention invention) {
  const bool has_values = pattern.data != nullptr;
  const bool floating = is_floating(pattern.dtype);
  if (has_values && !floating && !invention.vary_integers) return Tensor::copy_of(pattern);
  if (!floating && !invention.vary_integers) invention.style = Style::mild;
  const Tensor given = has_values && !is_packed(pattern) ? Tensor::copy_of(pattern) : Tensor(pattern, nullptr);
  Tensor varied(pattern.dtype, pattern.shape);
  // A large tensor goes in pieces that stay in the cache, and that all use the same draws. A prime, so that no two rows
  // or planes get the same.
  constexpr std::int64_t piece = 65521;
  std::mt19937 random(std::size_t{invention.variant} * 1000 + input);
  std::vector<double> draws(std::min(piece, pattern.size()));
  std::ranges::generate(draws, [&] { return static_cast<double>(random()) * 0x1p-32; });
  for (std::int64_t start = 0; start < pattern.size(); start += piece) {
    const std::size_t offset = start * size_of(pattern.dtype);
    const std::int64_t count = std::min(piece, pattern.size() - start);
    std::vector<double> values =
        has_values ? to_doubles({static_cast<std::byte*>(given.data()) + offset, pattern.dtype, {count}})
                   : std::vector<double>(count);
    for (auto draw = draws.begin(); double& value : values) {
      value = floating ? vary_float(value, *draw++, pattern.dtype, invention)
                       : vary_integer(value, *draw++, pattern.dtype, invention);
    }
    // Rows of a single integer must differ too, and a mask should not be all zeros.
    if (!floating && start == 0 && (invention.style == Style::mild || invention.style == Style::negative))
      values.front() = pattern.size() == 1 ? invention.variant % 2 : 1;
    const Tensor done = from_doubles(values, pattern.dtype, {count});
    std::memcpy(static_cast<std::byte*>(varied.data()) + offset, done.data(), done.bytes());
  }
  return varied;
}

Tensor preferred_values(const Signature& signature, const Pattern& pattern, std::size_t input) {
  const Shape& values = signature.profiles[signature.profile_for(pattern).value_or(0)].values[input]->opt;
  return from_doubles({values.begin(), values.end()}, pattern[input].dtype, pattern[input].shape);
}

std::string describe_shapes(std::span<const Tensor> request, const Batching* batching) {
  std::vector<std::string> shapes;
  for (const Tensor& tensor : request) {
    std::vector<std::string> extents;
    for (const std::int64_t extent : tensor.shape()) extents.push_back(std::to_string(extent));
    if (batching != nullptr && batching->input_axes[shapes.size()] != no_axis)
      extents[batching->input_axes[shapes.size()]] = "n";
    shapes.push_back(fmt::format("[{}]", fmt::join(extents, ", ")));
  }
  return fmt::to_string(fmt::join(shapes, " "));
}

}  // namespace

std::vector<Tensor> invent(const Signature& signature, const Pattern& pattern, std::span<const int> axes,
                           const Invention& invention) {
  std::vector<Tensor> request;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const TensorView& input = pattern[i];
    const bool is_fixed = signature.is_shape_tensor(i) || (!axes.empty() && axes[i] == no_axis);
    if (is_fixed && input.data != nullptr) {
      request.push_back(Tensor::copy_of(input));
    } else if (is_fixed) {
      request.push_back(signature.is_shape_tensor(i) ? preferred_values(signature, pattern, i)
                                                     : vary(input, i, {.variant = 1}));
    } else if (axes.empty()) {
      request.push_back(vary(input, i, invention));
    } else {
      const std::int64_t row = input.data != nullptr ? invention.variant % input.shape[axes[i]] : 0;
      request.push_back(vary(slice(input, axes[i], row, 1), i, invention));
    }
  }
  return request;
}

Samples::Samples(const Subject& subject, const Pattern& pattern, const Batching* batching) {
  try {
    collect(subject, pattern, batching);
  } catch (const ModelError&) {
    if (std::ranges::none_of(pattern, [](const TensorView& input) { return input.data && !is_floating(input.dtype); }))
      throw;
    vary_integers_ = false;
    collect(subject, pattern, batching);
  }
  description_ = describe_shapes(requests_.front(), batching);
  for (std::size_t output = 0; output < answers_.front().size(); ++output) {
    double spread = 0;
    double largest = 0;
    for (const auto& answer : answers_) {
      spread = std::max(spread, distance(answer[output], answers_.front()[output]));
      largest = std::max(largest, magnitude(answer[output]));
    }
    const double rounding = subject.tolerance(answers_.front()[output].dtype()) * largest;
    spreads_.push_back(spread);
    allowances_.push_back(std::clamp(spread / 4, rounding / 4, rounding));
  }
}

void Samples::collect(const Subject& subject, const Pattern& pattern, const Batching* batching) {
  requests_.clear();
  answers_.clear();
  const auto axes = batching != nullptr ? batching->input_axes : std::span<const int>();
  for (unsigned variant = 0; variant < sample_count; ++variant) {
    const auto& request = requests_.emplace_back(invent(subject.signature, pattern, axes, {variant, vary_integers_}));
    const std::vector<TensorView> inputs = views_of(request);
    if (batching == nullptr) {
      answers_.push_back(subject.run(inputs));
      continue;
    }
    const std::int64_t size = batching->size_for(subject.signature, inputs, 1);
    const std::span<const TensorView> row = inputs;
    const std::vector<Tensor> outputs = subject.run(views_of(stack(std::span(&row, 1), axes, size)));
    batching->check_outputs(views_of(outputs), size);
    answers_.push_back(rows_of(views_of(outputs), batching->output_axes, 0, 1));
  }
}

std::size_t Samples::at_row(std::int64_t row, std::size_t shift) const noexcept {
  return (static_cast<std::size_t>(row + row / 4 + row / 16 + row / 64 + row / 256) + shift) % size();
}

std::vector<Tensor> Samples::batch_of(const Batching& batching, std::int64_t rows) const {
  std::vector<std::vector<TensorView>> views;
  views.reserve(size());
  for (const auto& request : requests_) views.push_back(views_of(request));
  std::vector<std::span<const TensorView>> parts;
  parts.reserve(rows);
  for (std::int64_t row = 0; row < rows; ++row) parts.emplace_back(views[at_row(row)]);
  return stack(parts, batching.input_axes, rows);
}

bool Samples::agrees(std::size_t sample, std::span<const TensorView> outputs) const {
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (distance(outputs[output], answers_[sample][output]) > allowances_[output]) return false;
  }
  return true;
}

std::optional<std::size_t> Samples::constant_output() const {
  const auto constant = std::ranges::find(spreads_, 0.0);
  if (constant == spreads_.end()) return std::nullopt;
  return constant - spreads_.begin();
}

}  // namespace treadle::runtime
