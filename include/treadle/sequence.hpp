#pragma once

#include <memory>
#include <utility>

#include "treadle/future.hpp"
#include "treadle/options.hpp"

namespace treadle {

namespace runtime {
class Steps;
}

/// One stream of steps through a recurrent model. Its state stays where the model runs and starts as zeros.
/// Steps take the model's other inputs, return its other outputs, and run in the order given; a step that fails
/// leaves the state as it was. Copies refer to the same sequence, and every method is safe from any thread.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<runtime::Steps> state) : state_(std::move(state)) {}

  Outputs operator()(Inputs inputs, const CallOptions& options = {}) const;
  [[nodiscard]] Future submit(Inputs inputs, const CallOptions& options = {}) const;
  /// The next step given starts from zeros again.
  void reset() const;

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const noexcept;
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const noexcept;

 private:
  std::shared_ptr<runtime::Steps> state_;
};

}  // namespace treadle
