#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/model.hpp"
#include "treadle/pictures.hpp"

namespace treadle {

/// What is left unset is the family's own.
struct DetectorOptions {
  /// One of `detector_families()`. Needed only where the model's signature fits several.
  std::string family;
  /// The least score that is reported.
  std::optional<float> score;
  /// A box is dropped if its intersection over union with a better one of its class is more than this.
  std::optional<float> overlap;
  /// Only the best so many are reported.
  std::optional<int> max_results;
  /// The model's input, where its file leaves that open.
  std::optional<pictures::Size> size;
  /// The classes' names, in place of the file's.
  std::vector<std::string> names;
  /// Whether pixels are given as BGR. Files decode as they are.
  bool bgr = false;
  /// See Resizing. Unless given, only Ultra-Light does, whose small input loses faces without it.
  std::optional<bool> antialias;
  std::int64_t max_pixels = pictures::usual_max_pixels;
};

/// What was found in one picture, best first, in that picture's pixels and on the host. Const use is safe from any
/// thread.
struct Detections {
  /// From the outputs of a detector's future or model.
  explicit Detections(const Outputs& outputs);

  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(scores.size()); }
  /// An RGB copy of the picture with these on it, captioned with `names` and their scores.
  [[nodiscard]] Tensor draw(const TensorView& picture, std::span<const std::string> names = {}) const;

  /// float32 [n, 4]: left, top, right and bottom, inside the picture.
  Tensor boxes;
  /// float32 [n].
  Tensor scores;
  /// int32 [n].
  Tensor labels;
  /// float32 [n, k, 2], where k is 0 for a model that gives none.
  Tensor keypoints;
};

/// A detection model with its family's steps before and after it. pictures.hpp says what a picture is.
/// Copies refer to the same one, and every method is safe from any thread.
class Detector {
 public:
  /// Throws ModelError where the model is of no known family, and InvalidInput where it could be of several.
  explicit Detector(const std::filesystem::path& path, const DetectorOptions& options = {},
                    const LoadOptions& load = {});

  Detections operator()(const TensorView& picture, const CallOptions& options = {}) const;
  Detections operator()(const std::filesystem::path& picture, const CallOptions& options = {}) const;
  /// As a model's. `Detections(future.get())` reads the result.
  [[nodiscard]] Future submit(const TensorView& picture, const CallOptions& options = {}) const;
  /// As a model's.
  void map(const std::function<std::optional<TensorView>()>& next, const std::function<void(Detections)>& sink,
           const CallOptions& options = {}) const;

  [[nodiscard]] const std::string& family() const noexcept { return family_; }
  /// One for each class. Numbers, where neither the file nor the options name them.
  [[nodiscard]] const std::vector<std::string>& names() const noexcept { return names_; }
  /// The whole detector as a model, with its stats, description and `close`. Its input is "picture", its outputs are
  /// those of Detections, and its metadata holds "family", "names", "size", "score" and "overlap".
  [[nodiscard]] const Model& model() const noexcept { return model_; }

 private:
  Model model_;
  std::string family_;
  std::vector<std::string> names_;
};

/// Every family's name.
[[nodiscard]] std::vector<std::string> detector_families();
/// The families whose signature a loaded model has; usually one or none. Runs nothing.
[[nodiscard]] std::vector<std::string> detector_families(const Model& model);

}  // namespace treadle
