#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/numeric.hpp"
#include "runtime/batching.hpp"

namespace treadle::runtime {

/// Runs a request of host tensors exactly as it is given.
using Run = std::function<std::vector<Tensor>(std::vector<TensorView>)>;

/// The types and shapes of a request. Where a view has data, that is a valid value, packed and on the host.
using Pattern = std::vector<TensorView>;

/// A model under test.
struct Subject {
  const Signature& signature;
  Run run;
  /// On a card, values must stay small.
  bool on_card = false;

  [[nodiscard]] double tolerance(DType dtype) const noexcept { return rounding_tolerance(dtype, on_card); }
};

/// What invented values are like. None is huge or not a number: as a box or a size, that can hang or crash a back end.
enum class Style {
  /// Floats nearer zero than the pattern's, or else below 1; integers no larger than the pattern's, or 0 and 1.
  mild,
  /// Floats next to nothing, and zeros.
  quiet,
  /// Mild, with the floats' signs turned.
  negative,
  /// Signed floats from tiny to large, and integers up to 100. Only for the host, where a bad index is no fault.
  wide,
};

/// How invented values depart from a pattern's.
struct Invention {
  /// Each gives other values, of another magnitude.
  unsigned variant = 0;
  /// Otherwise the pattern's own integers are kept, for a model that rejects 0 and 1.
  bool vary_integers = true;
  Style style = Style::mild;
};

/// A request like `pattern`. With `axes` it has one row, and inputs without an axis never vary.
[[nodiscard]] std::vector<Tensor> invent(const Signature& signature, const Pattern& pattern, std::span<const int> axes,
                                         const Invention& invention);

/// A few different requests of one shape, and what the model answers to each alone. Constant once made, and then safe
/// from any thread.
class Samples {
 public:
  /// With `batching`, each request is one row. Throws what the model throws if it takes no invented values.
  Samples(const Subject& subject, const Pattern& pattern, const Batching* batching);

  [[nodiscard]] std::size_t size() const noexcept { return requests_.size(); }
  [[nodiscard]] const std::vector<Tensor>& request(std::size_t sample) const { return requests_[sample]; }
  [[nodiscard]] const std::vector<Tensor>& answer(std::size_t sample) const { return answers_[sample]; }
  [[nodiscard]] bool varies_integers() const noexcept { return vary_integers_; }

  /// Which sample fills `row` of a batch. The order has no short period, and each `shift` gives another.
  [[nodiscard]] std::size_t at_row(std::int64_t row, std::size_t shift = 0) const noexcept;
  [[nodiscard]] std::vector<Tensor> batch_of(const Batching& batching, std::int64_t rows) const;

  /// Whether `outputs` are that sample's answer, to within rounding, and too near it to be another's.
  [[nodiscard]] bool agrees(std::size_t sample, std::span<const TensorView> outputs) const;
  /// An output that is the same for every sample, and so can prove nothing.
  [[nodiscard]] std::optional<std::size_t> constant_output() const;
  /// The shapes, with n for the batch axis.
  [[nodiscard]] const std::string& describe() const noexcept { return description_; }

 private:
  void collect(const Subject& subject, const Pattern& pattern, const Batching* batching);

  bool vary_integers_ = true;
  std::vector<std::vector<Tensor>> requests_;
  std::vector<std::vector<Tensor>> answers_;
  /// For each output: how far apart the answers are, and the error allowed.
  std::vector<double> spreads_;
  std::vector<double> allowances_;
  std::string description_;
};

}  // namespace treadle::runtime
