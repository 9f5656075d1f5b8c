// From a model's outputs to the boxes that survive suppression. Plain values, shared by the host and the kernel.
#pragma once

#include "vision/portable.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): kernels cannot call std::array
namespace treadle::vision {

/// Some values of each anchor, within one output. Strides are in elements.
struct Field {
  /// Null where the model has no such values.
  const void* data;
  bool half;
  int anchor_stride;
  int value_stride;

  [[nodiscard]] TREADLE_PORTABLE float at(int anchor, int value = 0) const {
    const std::int64_t index = std::int64_t{anchor} * anchor_stride + std::int64_t{value} * value_stride;
    return half ? from_half(static_cast<const std::uint16_t*>(data)[index]) : static_cast<const float*>(data)[index];
  }
};

/// What a box's four values mean. A point is (value + its anchor's cell) * its level's unit, as keypoints are.
enum class BoxCode { corners, centre_and_size, centre_and_log_size, distances_to_sides };

/// Anchors that are read alike, such as those of one stride.
struct Level {
  int anchors;
  Field boxes;
  /// One for each class.
  Field scores;
  /// Multiplies the scores.
  Field objectness;
  /// In place of the best score's position.
  Field label;
  Field keypoints;
  /// In the input's pixels.
  float unit_x = 1;
  float unit_y = 1;
  /// Of the grid that the anchors fill row by row. With none, every cell is (0, 0).
  int columns;
  int anchors_per_cell = 1;
};

/// Where one picture's boxes are in a model's outputs.
struct Head {
  static constexpr int most_levels = 5;

  BoxCode code;
  /// The scores that each anchor has.
  int classes = 1;
  /// Whether a score is the square root of its product with the objectness.
  bool geometric_mean;
  int keypoints;
  /// 3 where each keypoint's x and y are followed by a visibility.
  int values_per_keypoint = 2;
  int level_count;
  Level levels[most_levels];

  [[nodiscard]] TREADLE_PORTABLE int anchors() const {
    int total = 0;
    for (int i = 0; i < level_count; ++i) total += levels[i].anchors;
    return total;
  }
  /// A box, its score, its label and its keypoints.
  [[nodiscard]] TREADLE_PORTABLE int floats_per_result() const { return 6 + 2 * keypoints; }
};

/// One axis, from the model's input back to the picture.
struct Return {
  float offset;
  float scale;
  float extent;

  [[nodiscard]] TREADLE_PORTABLE float point(float value) const { return (value - offset) / scale; }
};

/// One picture's search.
struct Search {
  Head head;
  float score;
  float overlap;
  int most_results;
  Return x;
  Return y;
};

struct Candidate {
  /// Orders them, best last: by score, and then the earlier anchor. Never 0.
  std::uint64_t rank;
  float box[4];
  int label;

  [[nodiscard]] TREADLE_PORTABLE float score() const { return bits_as<float>(static_cast<std::uint32_t>(rank >> 32)); }
  [[nodiscard]] TREADLE_PORTABLE int anchor() const { return static_cast<int>(~static_cast<std::uint32_t>(rank)); }
};

/// The argument of the kernel `treadle_find_boxes`.
struct SearchLaunch {
  static constexpr int threads = 512;

  Search search;
  /// On the card: room for one for each anchor, and then for the most results.
  Candidate* scratch;
  /// Pinned. The count is written last.
  float* results;
  int* count;
};

struct Cell {
  float x;
  float y;
};

TREADLE_PORTABLE Cell cell_of(const Level& level, int anchor) {
  if (level.columns == 0) return {0, 0};
  const int cell = anchor / level.anchors_per_cell;
  const int row = cell / level.columns;
  return {static_cast<float>(cell % level.columns), static_cast<float>(row)};
}

TREADLE_PORTABLE void decode_box(BoxCode code, const Level& level, int anchor, float* box) {
  const Cell cell = cell_of(level, anchor);
  for (int axis = 0; axis < 2; ++axis) {
    const float origin = axis == 0 ? cell.x : cell.y;
    const float first = level.boxes.at(anchor, axis);
    const float second = level.boxes.at(anchor, axis + 2);
    float low = origin + (code == BoxCode::distances_to_sides ? -first : first);
    float high = origin + second;
    if (code == BoxCode::centre_and_size || code == BoxCode::centre_and_log_size) {
      const float reach = (code == BoxCode::centre_and_size ? second : expf(second)) / 2;
      high = low + reach;
      low -= reach;
    }
    const float unit = axis == 0 ? level.unit_x : level.unit_y;
    box[axis] = low * unit;
    box[axis + 2] = (high < low ? low : high) * unit;
  }
}

/// Whether the level's anchor, which is the head's `number`th, scores enough and has a finite box.
TREADLE_PORTABLE bool nominate(const Search& search, const Level& level, int anchor, int number, Candidate& candidate) {
  const Head& head = search.head;
  const float objectness = level.objectness.data != nullptr ? clamped(level.objectness.at(anchor), 0, 1) : 1;
  // Most anchors end here, before their classes are read.
  if (objectness < search.score * search.score / 2) return false;
  float score = 0;
  int label = 0;
  for (int kind = 0; kind < head.classes; ++kind) {
    const float value = level.scores.at(anchor, kind);
    if (!(value > score)) continue;
    score = value;
    label = kind;
  }
  score = head.geometric_mean ? sqrtf(clamped(score, 0, 1) * objectness) : score * objectness;
  if (!(score >= search.score && score > 0)) return false;
  float* const box = candidate.box;
  decode_box(head.code, level, anchor, box);
  candidate.label = level.label.data != nullptr ? static_cast<int>(clamped(level.label.at(anchor), 0, 1e6F)) : label;
  candidate.rank = std::uint64_t{bits_as<std::uint32_t>(score)} << 32 | ~static_cast<std::uint32_t>(number);
  return (box[2] - box[0]) + (box[3] - box[1]) < 1e18F;
}

TREADLE_PORTABLE bool suppresses(const Candidate& better, const Candidate& other, float overlap) {
  if (better.label != other.label) return false;
  const float* const a = better.box;
  const float* const b = other.box;
  const float width = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
  const float height = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
  if (width <= 0 || height <= 0) return false;
  const float shared = width * height;
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > overlap;
}

/// Writes one result, in the picture's pixels.
TREADLE_PORTABLE void report(const Search& search, const Candidate& survivor, float* result) {
  for (int i = 0; i < 4; ++i) {
    const Return& axis = i % 2 == 0 ? search.x : search.y;
    result[i] = clamped(axis.point(survivor.box[i]), 0, axis.extent);
  }
  result[4] = survivor.score();
  result[5] = static_cast<float>(survivor.label);
  const Level* level = search.head.levels;
  int anchor = survivor.anchor();
  for (; anchor >= level->anchors; ++level) anchor -= level->anchors;
  const Cell cell = cell_of(*level, anchor);
  for (int i = 0; i < search.head.keypoints; ++i) {
    const int value = i * search.head.values_per_keypoint;
    result[6 + 2 * i] = search.x.point((level->keypoints.at(anchor, value) + cell.x) * level->unit_x);
    result[7 + 2 * i] = search.y.point((level->keypoints.at(anchor, value + 1) + cell.y) * level->unit_y);
  }
}

}  // namespace treadle::vision
// NOLINTEND(modernize-avoid-c-arrays)
