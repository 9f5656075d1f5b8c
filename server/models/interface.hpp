#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/model.hpp"

namespace treadle::server {

class Config;

/// An input or an output, as clients see it.
struct Port {
  std::string name;
  std::string_view datatype;
  /// With the batch axis, and -1 where an extent varies.
  Shape shape;
  /// Whether config.pbtxt stated the shape. Otherwise the model alone judges it.
  bool stated = false;
  /// The shape as the model has it, where that differs.
  std::optional<Shape> reshape;
  std::vector<std::string> labels;

  /// The model's own tensor, and its place among those that are not a sequence's state.
  TensorSpec spec;
  std::size_t position = 0;

  /// Whether one BYTES element can stand for it, as a file does for a picture.
  [[nodiscard]] bool takes_bytes() const { return spec.dtype == DType::uint8 && spec.shape == Shape{-1}; }
};

/// An input that the server fills from a request's place in its sequence.
struct Control {
  enum class Kind { start, end, ready, id };
  Kind kind;
  TensorSpec spec;
  std::size_t position;
  double when_false = 0;
  double when_true = 1;
};

struct SequenceRules {
  /// The output that feeds each state input.
  std::map<std::string, std::string> state;
  std::vector<Control> controls;
  double idle_seconds = 1;
};

/// How a model meets its clients. A plain value.
struct Interface {
  std::string platform;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Whether every port's first axis is the batch.
  bool batched = false;
  /// The most rows in a request, where config.pbtxt stated it.
  std::int64_t max_batch = 0;
  std::optional<SequenceRules> sequences;
  /// The protocol's priority level that is the runtime's 0.
  std::int64_t usual_priority = 6;
  std::optional<std::chrono::microseconds> usual_timeout;
  bool detects = false;
  std::vector<std::string> class_names;
  /// The whole configuration, as JSON.
  std::string config;
};

/// Checks the configuration against the model in `file`, and fills in what it leaves out. Throws a Failure.
[[nodiscard]] Interface interface_of(const Model& model, const Config& config, const std::filesystem::path& file);

/// Whether `shape` is one of those that `pattern` stands for.
[[nodiscard]] inline bool fits(const Shape& shape, const Shape& pattern) {
  return std::equal(shape.begin(), shape.end(), pattern.begin(), pattern.end(),
                    [](std::int64_t extent, std::int64_t wanted) { return wanted == -1 || extent == wanted; });
}

}  // namespace treadle::server
