#pragma once

#include <map>
#include <string>

#include "core/signature.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

/// TensorRT cannot make a plan of this model, which may still run on the CPU.
class Unbuildable : public ModelError {
 public:
  using ModelError::ModelError;
};

/// The range to build for, for each input that varies. An axis that `options.shapes` leaves out follows one of the
/// same name, and a nameless batch axis follows another. Only the batch has a default: any other is Unbuildable.
/// Safe from any thread.
[[nodiscard]] std::map<std::string, ShapeRange> plan_ranges(const Signature& signature, const LoadOptions& options);

}  // namespace treadle::runtime
