// What a load's options ask for. Every function throws InvalidInput, and is safe from any thread.
#pragma once

#include <vector>

#include "core/signature.hpp"

namespace treadle::runtime {

/// What `LoadOptions::devices` asks for.
struct Placement {
  /// Also checks the options that mean the same for any model.
  explicit Placement(const LoadOptions& options);

  /// Whether the CPU will do where there is no card, or the card will not.
  bool automatic = false;
  /// Empty for the CPU.
  std::vector<int> cards;
};

/// Checks the options that name a model's inputs, and makes the example, once those inputs are known.
void fit_options(const Signature& signature, LoadOptions& options);

}  // namespace treadle::runtime
