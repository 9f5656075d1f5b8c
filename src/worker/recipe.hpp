// What loads a model in a worker, and what the worker says of it, as the tensors of a call.
// Readers throw InvalidInput. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <string>

#include "backend/engine.hpp"
#include "runtime/batching.hpp"
#include "treadle/options.hpp"
#include "treadle/stats.hpp"

namespace treadle::worker {

/// What each of some files was, by path: see `os::stamp_of`.
using Stamps = std::map<std::string, std::string>;

/// A plain value.
struct Recipe {
  /// Absolute.
  std::filesystem::path path;
  /// What the file was when it was first loaded, and another way to it should it be replaced.
  std::string stamp;
  std::filesystem::path spare_path;
  /// Which loader of kinds.cpp takes it, and that loader's own settings.
  std::string kind;
  std::string settings;
  /// Without its functions.
  LoadOptions options;
  /// Whether the client makes an example once it is told the model's inputs.
  bool makes_example = false;
  /// Variables that are read at each load, as the client had them then.
  std::map<std::string, std::string> environment;
  /// The other files that the first load read.
  std::optional<Stamps> sources;
};

/// The answer to `open`. A plain value.
struct Opened {
  backend::Facts facts;
  runtime::Batching batching;
  bool is_on_card = false;
  int process = 0;
  Stamps sources;
  /// If so, only the inputs are known, and the load goes on once the client has sent `example`.
  bool wants_example = false;
};

/// The answer to `report`. A plain value.
struct Report {
  Stats stats;
  std::string description;
};

[[nodiscard]] std::vector<Tensor> pack(const Recipe& recipe);
[[nodiscard]] std::vector<Tensor> pack(const Opened& opened);
[[nodiscard]] std::vector<Tensor> pack(const Report& report);
[[nodiscard]] std::vector<Tensor> pack(const std::vector<Shape>& shapes);
[[nodiscard]] Recipe unpack_recipe(std::span<const TensorView> tensors);
[[nodiscard]] Opened unpack_opened(std::span<const TensorView> tensors);
[[nodiscard]] Report unpack_report(std::span<const TensorView> tensors);
[[nodiscard]] std::vector<Shape> unpack_shapes(std::span<const TensorView> tensors);

/// A sequence's state inputs and their sources, for a message's text.
[[nodiscard]] std::string state_to_text(const std::map<std::string, std::string>& state);
[[nodiscard]] std::map<std::string, std::string> state_from_text(std::string_view text);

}  // namespace treadle::worker
