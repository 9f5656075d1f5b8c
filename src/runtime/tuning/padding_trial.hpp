#pragma once

#include <map>
#include <string>

#include "runtime/padding.hpp"
#include "runtime/tuning/samples.hpp"

namespace treadle::runtime {

/// Works out the buckets, and how each output's extents follow the length, by running the model; then checks the
/// user's word that padding is harmless. Throws InvalidInput, saying what changed, where it is not.
[[nodiscard]] Padding try_padding(const Subject& subject, const Pattern& pattern,
                                  const std::map<std::string, double>& fillers);

/// `pattern` at another length. Padded inputs lose their values.
[[nodiscard]] Pattern pattern_at_length(const Padding& padding, const Pattern& pattern, std::int64_t length);

}  // namespace treadle::runtime
