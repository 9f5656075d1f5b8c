#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/signature.hpp"

namespace treadle::runtime {

/// Which of a model's tensors are a sequence's state, and which are left for its steps. A plain value.
struct StateWiring {
  /// `state` maps each state input to the output that feeds it. Throws InvalidInput.
  StateWiring(const Signature& signature, const std::map<std::string, std::string>& state);

  /// For each of the model's inputs, the output that feeds it, if any; and for each output, whether it feeds one.
  std::vector<std::optional<std::size_t>> source_of;
  std::vector<bool> is_state;
  std::vector<TensorSpec> inputs;
  Outputs::Specs outputs;
};

}  // namespace treadle::runtime
