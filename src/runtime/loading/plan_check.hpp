#pragma once

#include "backend/engine.hpp"
#include "runtime/tuning/samples.hpp"

namespace treadle::runtime {

/// Throws ModelError unless a new plan answers as ONNX Runtime does: each element to within 2% of its scale, or
/// 5% in half precision; and for integers, which rounding can flip, in all but 5% of the elements.
void check_plan(const backend::HostEngine& reference, const Subject& plan, const LoadOptions& options);

}  // namespace treadle::runtime
