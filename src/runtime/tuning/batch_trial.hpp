// Finds out whether a model's rows are independent, so that requests may share a batch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tuning/samples.hpp"

namespace treadle::runtime {

struct Verdict {
  /// Set where the trial passed.
  std::optional<Batching> batching;
  /// The trial proved nothing either way, and real requests might.
  bool undecided = false;
  /// Why there is no batching.
  std::string reason;
  /// The values of the switches that it passed with.
  std::string switches;
};

/// The ways in which the inputs might carry a batch axis, likeliest first.
[[nodiscard]] std::vector<std::vector<int>> candidate_axes(const Signature& signature);

/// A row must get the same answer together as alone, and bit for bit the same whatever its neighbours hold.
[[nodiscard]] Verdict try_batching(const Subject& subject, const Pattern& pattern);

/// The largest batch worth running, up to `most_rows`, or as measured if that is 0. Every row of each size tried is
/// checked; nothing is returned if one is wrong.
[[nodiscard]] std::optional<std::int64_t> find_largest_batch(const Subject& subject, const Batching& batching,
                                                             const Samples& samples, std::int64_t most_rows);

}  // namespace treadle::runtime
