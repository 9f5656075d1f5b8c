#pragma once

#include "treadle/detector.hpp"
#include "vision/families/family.hpp"

namespace treadle::vision {

/// Throws InvalidInput for a value out of its range.
void check_options(const DetectorOptions& options);

/// How one model is used as a detector: its family's ways, with the user's options over them. Constant once its
/// detector is loaded, and then safe from any thread.
struct Recipe {
  /// Throws ModelError or InvalidInput where the model and the options do not make a detector.
  Recipe(const Signature& signature, const std::string& metadata, const DetectorOptions& options);

  /// Takes the outputs for an input of zeros, checks that they can be read, and names the classes.
  void learn(std::vector<Tensor> blank);
  [[nodiscard]] Shape input_shape(std::int64_t rows = 1) const;
  /// For the outputs of a picture of this size.
  [[nodiscard]] Search search(std::span<const TensorView> outputs, pictures::Size picture) const;

  Outline outline;
  const Family& family;
  pictures::Resizing resizing;
  pictures::Format format;
  float score;
  float overlap;
  int max_results;
  std::vector<std::string> names;
  int keypoints = 0;
  bool bgr;
  std::int64_t max_pixels;
};

}  // namespace treadle::vision
