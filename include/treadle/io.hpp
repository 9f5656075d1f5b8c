#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle {

/// One input or output of a model.
struct TensorSpec {
  std::string name;
  DType dtype = DType::float32;
  /// -1 where the extent varies.
  Shape shape;
};

/// One request's tensors: `x`, `{a, b}` in the model's order, or `{{"left", a}, {"right", b}}`. A plain value.
struct Inputs {
  struct Named {
    Named(std::string input, TensorView value) : name(std::move(input)), tensor(std::move(value)) {}
    std::string name;
    TensorView tensor;
  };

  Inputs() = default;
  Inputs(const TensorView& only) : tensors{only} {}
  Inputs(const Tensor& only) : tensors{only.view()} {}
  Inputs(std::initializer_list<TensorView> ordered) : tensors(ordered) {}
  Inputs(std::vector<TensorView> ordered) : tensors(std::move(ordered)) {}
  Inputs(std::initializer_list<Named> named) {
    for (const Named& input : named) add(input.name, input.tensor);
  }

  void add(std::string name, TensorView tensor) {
    names.push_back(std::move(name));
    tensors.push_back(std::move(tensor));
  }

  std::vector<TensorView> tensors;
  /// One for each tensor, or empty where they are given by position.
  std::vector<std::string> names;
};

/// One request's results, which the caller owns. Const use is safe from any thread.
class Outputs {
 public:
  using Specs = std::shared_ptr<const std::vector<TensorSpec>>;

  Outputs() = default;
  Outputs(Specs specs, std::vector<Tensor> tensors) : specs_(std::move(specs)), tensors_(std::move(tensors)) {}

  /// These throw InvalidInput where there is no such output.
  [[nodiscard]] const Tensor& operator[](std::size_t position) const;
  [[nodiscard]] const Tensor& operator[](std::string_view name) const;
  [[nodiscard]] const std::string& name(std::size_t position) const;

  [[nodiscard]] std::size_t size() const noexcept { return tensors_.size(); }
  [[nodiscard]] auto begin() const noexcept { return tensors_.begin(); }
  [[nodiscard]] auto end() const noexcept { return tensors_.end(); }
  /// The tensors, in order.
  [[nodiscard]] std::vector<Tensor> release() && noexcept { return std::move(tensors_); }

 private:
  Specs specs_;
  std::vector<Tensor> tensors_;
};

}  // namespace treadle
