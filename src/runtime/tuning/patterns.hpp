// Which shapes to try a model on, before any request has shown what it will get.
#pragma once

#include <vector>

#include "runtime/tuning/samples.hpp"

namespace treadle::runtime {

struct Guess {
  Pattern pattern;
  /// The model or the user named this shape, so requests are likely to have it.
  bool likely = false;
  /// Its profile allows other shapes too, besides other numbers of rows.
  bool has_rivals = false;
};

/// The user's example; or else each profile's preferred shape, with as few rows as it takes. Never empty.
/// The patterns refer to `options`.
[[nodiscard]] std::vector<Guess> guess_patterns(const Signature& signature, const LoadOptions& options);

/// A pattern of these shapes, with the example's values wherever those fit.
[[nodiscard]] Pattern pattern_of(const Signature& signature, const LoadOptions& options,
                                 const std::vector<Shape>& shapes);

}  // namespace treadle::runtime
