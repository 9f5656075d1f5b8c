#include "backend/function_engine.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend {
namespace {

bool fits(const TensorSpec& spec, const Tensor& tensor) {
  const auto allows = [](std::int64_t declared, std::int64_t extent) { return declared == -1 || declared == extent; };
  return std::ranges::equal(spec.shape, tensor.shape(), allows);
}

class FunctionEngine final : public HostEngine {
 public:
  FunctionEngine(BatchFunction function, Facts facts) : function_(std::move(function)), facts_(std::move(facts)) {}

  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] bool is_reentrant() const noexcept override { return false; }

  [[nodiscard]] std::vector<Tensor> run(std::span<const TensorView> inputs) const override {
    std::vector<Tensor> outputs = function_(inputs);
    const std::vector<TensorSpec>& specs = facts_.signature.outputs;
    if (outputs.size() != specs.size()) {
      throw ModelError(
          fmt::format("the function returned {} outputs, and {} are declared", outputs.size(), specs.size()));
    }
    for (std::size_t i = 0; i < specs.size(); ++i) {
      Tensor& output = outputs[i];
      if (output.dtype() != specs[i].dtype || (facts_.output_shapes_bind && !fits(specs[i], output))) {
        throw ModelError(fmt::format("the function returned {} {} for output {}", name_of(output.dtype()),
                                     to_text(output.shape()), to_text(specs[i])));
      }
      // The function may have kept the tensor, to fill it again.
      if (output.owner().use_count() != 1) output = Tensor::copy_of(output);
    }
    return outputs;
  }

 private:
  BatchFunction function_;
  Facts facts_;
};

}  // namespace

std::unique_ptr<HostEngine> function_engine(BatchFunction function, Facts facts) {
  return std::make_unique<FunctionEngine>(std::move(function), std::move(facts));
}

}  // namespace treadle::backend
