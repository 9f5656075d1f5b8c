// What a family of detectors is. To add one, write its file here and list it in family.cpp.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/signature.hpp"
#include "treadle/pictures.hpp"
#include "vision/boxes.hpp"

namespace treadle::vision {

/// What a model's metadata says, where Ultralytics wrote it.
struct Notes {
  /// Passes over whatever it does not understand.
  [[nodiscard]] static Notes parse(const std::string& metadata);

  std::vector<std::string> names;
  std::string task;
  std::optional<pictures::Size> size;
  int keypoints = 0;
  int values_per_keypoint = 0;
};

/// What is known of a model beside its outputs. Constant once its detector is loaded, and then safe from any thread.
struct Outline {
  /// The input's, with 0 for what the model leaves open and nobody has chosen yet.
  pictures::Size size;
  Notes notes;
  /// The outputs for an input of zeros, on the host. Empty until the model has run.
  std::vector<Tensor> blank;
};

/// Constant, and safe from any thread.
struct Family {
  std::string_view name;
  /// Its size is for a model that leaves that open.
  pictures::Resizing resizing;
  pictures::Format format;
  float score;
  float overlap;
  int max_results = INT32_MAX;
  /// Its one class's name, if it has only one.
  std::string_view subject;

  /// Whether outputs of these shapes, in any order and with -1 where an extent is open, are this family's.
  bool (*fits)(const Outline& outline, std::span<const Shape> outputs);
  /// Where the boxes are in outputs that fit. Throws ModelError where they turn out not to.
  Head (*read)(const Outline& outline, std::span<const TensorView> outputs);
};

extern const Family scrfd_family;
extern const Family ultra_light_family;
extern const Family yunet_family;
extern const Family yolox_family;
extern const Family ultralytics_family;
extern const Family ultralytics_nms_family;

[[nodiscard]] std::span<const Family* const> all_families();
/// Those that a model of this signature may be of.
[[nodiscard]] std::vector<const Family*> families_of(const Signature& signature, const Notes& notes);
/// The one such family, or the one with this name. Throws ModelError for none, and InvalidInput for several.
[[nodiscard]] const Family& choose_family(const Signature& signature, const Notes& notes, std::string_view name);

/// Whether a picture model's input is [n, height, width, 3], and not [n, 3, height, width].
[[nodiscard]] bool has_channels_last(const Shape& input);
/// With 0 where an extent is open.
[[nodiscard]] pictures::Size size_in(const Shape& input);

// For the families' own files. An output is a table: [anchors, values], with or without a batch axis.

/// How many outputs are tables with this many values for each anchor.
[[nodiscard]] int count_tables(std::span<const Shape> outputs, int values);
/// The `nth` output that is a table of this many anchors and values. Throws ModelError where there is none such.
[[nodiscard]] const TensorView& find_table(std::span<const TensorView> outputs, std::int64_t anchors, int values,
                                           int nth = 0);
/// A table's values from `first_value` on, for the anchors from `first_anchor` on.
[[nodiscard]] Field field_of(const TensorView& table, int first_value = 0, int first_anchor = 0);
/// The same, for a table that is [values, anchors].
[[nodiscard]] Field transposed_field_of(const TensorView& table, int first_value = 0);
/// The anchors of one stride's grid, with no fields yet.
[[nodiscard]] Level grid_level(pictures::Size input, int stride, int anchors_per_cell = 1);
/// How many strides, doubling from 8, have so many cells between them; 0 unless that is 3 or 4.
[[nodiscard]] int strides_with(std::int64_t cells, pictures::Size input);

}  // namespace treadle::vision
