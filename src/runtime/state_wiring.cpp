#include "runtime/state_wiring.hpp"

#include <fmt/format.h>

#include "treadle/errors.hpp"

namespace treadle::runtime {

namespace {

// ONNX Runtime shows an unknown rank as a scalar's.
bool can_feed(const TensorSpec& output, const TensorSpec& input) {
  return output.dtype == input.dtype &&
         (output.shape.empty() || input.shape.empty() || output.shape.size() == input.shape.size());
}

}  // namespace

StateWiring::StateWiring(const Signature& signature, const std::map<std::string, std::string>& state) {
  if (state.empty()) throw InvalidInput("a sequence needs at least one state input, and the output that feeds it");
  source_of.resize(signature.inputs.size());
  is_state.resize(signature.outputs.size());
  for (const auto& [input_name, output_name] : state) {
    const std::size_t input = position_of(signature.inputs, input_name, "input");
    const std::size_t output = position_of(signature.outputs, output_name, "output");
    if (!can_feed(signature.outputs[output], signature.inputs[input]) || signature.is_shape_tensor(input)) {
      throw InvalidInput(fmt::format("output {} cannot feed input {}", to_text(signature.outputs[output]),
                                     to_text(signature.inputs[input])));
    }
    source_of[input] = output;
    is_state[output] = true;
  }
  std::vector<TensorSpec> rest;
  for (std::size_t i = 0; i < source_of.size(); ++i) {
    if (!source_of[i]) inputs.push_back(signature.inputs[i]);
  }
  for (std::size_t i = 0; i < is_state.size(); ++i) {
    if (!is_state[i]) rest.push_back(signature.outputs[i]);
  }
  outputs = std::make_shared<const std::vector<TensorSpec>>(std::move(rest));
}

}  // namespace treadle::runtime
