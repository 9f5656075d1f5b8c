#pragma once

#include <map>
#include <string>
#include <vector>

#include "treadle/model.hpp"

namespace treadle::standin {

/// A tiny model, made from a description such as "affine min=8 max=8". toys.cpp lists the kinds and their settings.
/// Its arithmetic is exact on small whole numbers. Constant once made, and then safe from any thread.
struct Toy {
  /// Throws ModelError for an unknown kind.
  explicit Toy(const std::string& description);

  [[nodiscard]] std::int64_t setting(const std::string& name, std::int64_t otherwise = 0) const;
  /// The model run alone, on packed tensors.
  [[nodiscard]] std::vector<Tensor> operator()(const std::vector<TensorView>& given) const { return run(given); }

  std::map<std::string, std::string> settings;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The ranges of the dynamic inputs' shapes, and of the shape tensors' values.
  std::vector<std::map<std::string, ShapeRange>> profiles;
  /// The name of a tensor that lives on the host, or empty.
  std::string shape_tensor;
  /// Where the first output's size depends on the data, the most bytes that it may take.
  std::size_t most_found_bytes = 0;
  /// A run waits for its stream, as one must that reports on its data.
  bool synchronises = false;
  BatchFunction run;
};

/// The setting that gives an input of a toy another range.
[[nodiscard]] std::string range_setting(const std::string& input, const ShapeRange& range);

}  // namespace treadle::standin
