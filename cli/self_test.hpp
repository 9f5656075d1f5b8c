#pragma once

#include <string>

namespace treadle::cli {

/// Loads a tiny ONNX model on the device, which on a card builds a plan, and checks its answer. Throws what goes wrong.
void self_test(const std::string& device);

}  // namespace treadle::cli
