#include "runtime/tuning/batch_trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "core/time.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

Verdict refused(std::string reason) { return {.reason = std::move(reason)}; }

std::string name_of_axis(const Signature& signature, std::size_t input, std::size_t axis) {
  return input < signature.axis_names.size() ? signature.axis_names[input][axis] : "";
}

// The batch axis of `input`, given that `lead` has it first. If `strict`, only a matching name counts.
int matching_axis(const Signature& signature, std::size_t lead, std::size_t input, bool strict) {
  const Shape& shape = signature.inputs[input].shape;
  if (signature.is_shape_tensor(input) || shape.empty()) return no_axis;
  if (input == lead) return 0;
  const std::string name = name_of_axis(signature, lead, 0);
  for (std::size_t axis = 0; axis < shape.size() && !name.empty(); ++axis) {
    if (shape[axis] == -1 && name_of_axis(signature, input, axis) == name) return static_cast<int>(axis);
  }
  const auto axis = std::ranges::find(shape, -1) - shape.begin();
  if (strict || std::cmp_equal(axis, shape.size())) return no_axis;
  // Past the first axis, only a range like the lead's suggests the batch, as in a recurrent state's [layers, n, size].
  const auto& ranges = signature.profiles.front().shapes;
  return axis == 0 || ranges[lead].max[0] == unbounded || ranges[input].max[axis] == ranges[lead].max[0]
             ? static_cast<int>(axis)
             : no_axis;
}

// The one axis along which an output went from `few` rows to `many`.
int axis_that_follows(const Shape& of_few, const Shape& of_many, std::int64_t few, std::int64_t many) {
  if (of_few.size() != of_many.size()) return no_axis;
  for (std::size_t axis = 0; axis < (few == many ? std::min<std::size_t>(1, of_few.size()) : of_few.size()); ++axis) {
    Shape expected = of_few;
    expected[axis] = many;
    if (of_few[axis] == few && expected == of_many) return static_cast<int>(axis);
  }
  return no_axis;
}

bool rows_match_alone(const Batching& batching, const Samples& samples, std::span<const TensorView> outputs,
                      std::int64_t rows) {
  try {
    batching.check_outputs(outputs, rows);
  } catch (const ModelError&) {
    return false;
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    if (!samples.agrees(samples.at_row(row), views_of(rows_of(outputs, batching.output_axes, row, 1)))) return false;
  }
  return true;
}

/// One trial, of one choice of input axes. One thread.
class Trial {
 public:
  Trial(const Subject& subject, const Pattern& pattern, std::vector<int> axes)
      : subject_(subject), pattern_(pattern), batching_{.input_axes = std::move(axes)} {}

  Verdict run() {
    const Signature& signature = subject_.signature;
    const std::vector<Tensor> row = invent(signature, pattern_, batching_.input_axes, {.vary_integers = false});
    const std::int64_t few = batching_.size_for(signature, views_of(row), 1);
    rows_ = batching_.size_for(signature, views_of(row), std::max<std::int64_t>(4, few + 1));
    if (rows_ < 2) return refused("the model takes one row at a time");

    const std::vector<Tensor> of_few = run_batch({row}, few);
    std::vector<Tensor> of_many;
    try {
      of_many = run_batch({row}, rows_);
    } catch (const ModelError& error) {
      return refused(fmt::format("the model fails on {} rows: {}", rows_, error.what()));
    }
    for (std::size_t i = 0; i < of_few.size(); ++i) {
      batching_.output_axes.push_back(axis_that_follows(of_few[i].shape(), of_many[i].shape(), few, rows_));
      if (batching_.output_axes.back() == no_axis) {
        return refused(fmt::format("output '{}' has no batch axis: it is {} for {} rows", signature.outputs[i].name,
                                   to_text(of_many[i].shape()), rows_));
      }
    }

    const Samples samples(subject_, pattern_, &batching_);
    const std::vector<Tensor> together = subject_.run(views_of(samples.batch_of(batching_, rows_)));
    if (!rows_match_alone(batching_, samples, views_of(together), rows_)) {
      return refused("a row got another answer in a batch than alone");
    }
    if (!ignores_neighbours(samples, together)) return refused("a row's answer changed with its neighbours");
    if (const auto output = samples.constant_output()) {
      return {.undecided = true,
              .reason = fmt::format("output '{}' was the same for every row tried", signature.outputs[*output].name)};
    }
    return {.batching = batching_, .switches = batching_.switches_in(views_of(row)).value_or("")};
  }

 private:
  [[nodiscard]] std::vector<Tensor> run_batch(const std::vector<std::vector<Tensor>>& rows, std::int64_t size) const {
    std::vector<std::vector<TensorView>> views;
    views.reserve(rows.size());
    for (const auto& row : rows) views.push_back(views_of(row));
    const std::vector<std::span<const TensorView>> parts(views.begin(), views.end());
    return subject_.run(views_of(stack(parts, batching_.input_axes, size)));
  }

  [[nodiscard]] std::vector<Tensor> run_among(const std::vector<Tensor>& row, std::int64_t place,
                                              Invention others) const {
    std::vector<std::vector<Tensor>> kinds;
    for (; kinds.size() < 3; ++others.variant)
      kinds.push_back(invent(subject_.signature, pattern_, batching_.input_axes, others));
    std::vector<std::vector<Tensor>> rows;
    rows.reserve(rows_);
    for (std::int64_t i = 0; i < rows_; ++i) rows.push_back(i == place ? row : kinds[i % kinds.size()]);
    return run_batch(rows, rows_);
  }

  [[nodiscard]] bool same_row(const std::vector<Tensor>& one, const std::vector<Tensor>& other,
                              std::int64_t place) const {
    if (!std::ranges::equal(one, other, {}, &Tensor::shape, &Tensor::shape)) return false;
    return std::ranges::equal(rows_of(views_of(one), batching_.output_axes, place, 1),
                              rows_of(views_of(other), batching_.output_axes, place, 1), identical);
  }

  [[nodiscard]] bool ignores_neighbours(const Samples& samples, const std::vector<Tensor>& together) const {
    const bool integers = samples.varies_integers();
    const auto stays_among = [&](std::int64_t place, const Invention& others) {
      return same_row(together, run_among(samples.request(samples.at_row(place)), place, others), place);
    };
    for (const std::int64_t place : std::set<std::int64_t>{0, 1, rows_ / 2, rows_ - 1}) {
      if (!stays_among(place, {static_cast<unsigned>(4 + place), integers})) return false;
    }
    // The model may reject extremes, which proves nothing against it.
    const auto unless_rejected = [](const auto& holds) {
      try {
        return holds();
      } catch (const ModelError&) {
        return true;
      }
    };
    std::vector<Invention> extremes{{4, integers}};
    // Integers are often indices and rejected, which must not spare the floats their turn.
    for (const bool with_integers : subject_.on_card ? std::set<bool>() : std::set{false, integers}) {
      extremes.push_back({4, with_integers, Style::wide});
      if (!unless_rejected([&] { return stays_among(1, extremes.back()); })) return false;
    }
    // A floor or a scale taken from the whole batch shows only in a row far quieter than its neighbours.
    const Invention quiet{0, integers, Style::quiet};
    const std::vector<Tensor> row = invent(subject_.signature, pattern_, batching_.input_axes, quiet);
    return unless_rejected([&] {
      const std::vector<Tensor> among_its_like = run_among(row, 0, quiet);
      return std::ranges::all_of(extremes, [&](const Invention& others) {
        return unless_rejected([&] { return same_row(among_its_like, run_among(row, 0, others), 0); });
      });
    });
  }

  const Subject& subject_;
  const Pattern& pattern_;
  Batching batching_;
  std::int64_t rows_ = 0;
};

}  // namespace

std::vector<std::vector<int>> candidate_axes(const Signature& signature) {
  const std::vector<TensorSpec>& inputs = signature.inputs;
  const auto first_extent = [&](std::size_t i) {
    return inputs[i].shape.empty() || signature.is_shape_tensor(i) ? 0 : inputs[i].shape.front();
  };
  std::size_t lead = 0;
  while (lead < inputs.size() && first_extent(lead) != -1) ++lead;
  std::vector<std::vector<int>> candidates(1);
  if (lead == inputs.size()) {
    if (inputs.empty() || first_extent(0) < 2) return {};
    for (std::size_t i = 0; i < inputs.size(); ++i)
      candidates[0].push_back(first_extent(i) == first_extent(0) ? 0 : no_axis);
    return candidates;
  }
  candidates.emplace_back();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    candidates[0].push_back(matching_axis(signature, lead, i, false));
    candidates[1].push_back(matching_axis(signature, lead, i, true));
  }
  if (candidates[0] == candidates[1]) candidates.pop_back();
  return candidates;
}

Verdict try_batching(const Subject& subject, const Pattern& pattern) {
  std::optional<Verdict> best;
  for (const std::vector<int>& axes : candidate_axes(subject.signature)) {
    Verdict verdict;
    const auto rejected = [&](const Error& error) {
      return Verdict{.undecided = true,
                     .reason = fmt::format("the model rejected the trial's values: {}", error.what())};
    };
    try {
      verdict = Trial(subject, pattern, axes).run();
    } catch (const ModelError& error) {
      verdict = rejected(error);
    } catch (const InvalidInput& error) {
      verdict = rejected(error);
    } catch (const OutOfMemory& error) {
      verdict = {.undecided = true, .reason = fmt::format("the trial ran out of memory: {}", error.what())};
    }
    if (verdict.batching) return verdict;
    if (!best) best = verdict;
  }
  return best.value_or(refused("the model takes one row at a time"));
}

std::optional<std::int64_t> find_largest_batch(const Subject& subject, const Batching& batching, const Samples& samples,
                                               std::int64_t most_rows) {
  constexpr std::int64_t usual_rows = 64;
  constexpr std::int64_t most_small_rows = 1024;
  constexpr std::size_t most_bytes = std::size_t{256} << 20;
  const std::vector<TensorView> row = views_of(samples.request(0));
  const std::size_t row_bytes = total_bytes(row) + total_bytes(views_of(samples.answer(0))) + 1;
  const bool measured = most_rows == 0;
  if (measured)
    most_rows = std::clamp<std::int64_t>(static_cast<std::int64_t>(most_bytes / row_bytes), 1,
                                         subject.on_card ? most_small_rows : usual_rows);

  std::int64_t largest = batching.size_for(subject.signature, row, 1);
  for (double last_seconds = 1e9;;) {
    const std::int64_t rows = batching.size_for(subject.signature, row, std::min(4 * largest, most_rows));
    if (rows <= largest || rows > most_rows) return largest;
    double seconds = 0;
    try {
      const std::vector<Tensor> batch = samples.batch_of(batching, rows);
      if (!rows_match_alone(batching, samples, views_of(subject.run(views_of(batch))), rows)) return std::nullopt;
      const Time start = Clock::now();
      subject.run(views_of(batch));
      seconds = to_seconds(Clock::now() - start);
    } catch (const OutOfMemory&) {
      return largest;
    } catch (const ModelError&) {
      return largest;
    }
    largest = rows;
    // Go on while a batch is quick, or costs little more than a quarter of it did. Beyond the usual size, only
    // where the fixed cost of a batch is still most of its time.
    const bool pays = rows < usual_rows ? seconds < (subject.on_card ? 25e-3 : 10e-3) || seconds < 2 * last_seconds
                                        : seconds < 0.4e-3;
    if (measured && !pays) return largest;
    last_seconds = seconds;
  }
}

}  // namespace treadle::runtime
