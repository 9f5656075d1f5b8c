// Ultralytics YOLO, v8 and later. A plain export gives [values, cells]: a centre and size, and the classes' scores.
// One with suppression inside gives [results, values]: corners, a score and a label. Either may go on with a pose's
// keypoints, or with the weights of a second output's masks, which are passed over.
#include <algorithm>

#include "treadle/errors.hpp"
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

std::span<const std::int64_t> shape_in(const Shape& shape) { return shape; }
std::span<const std::int64_t> shape_in(const TensorView& tensor) { return tensor.shape; }

template <class Output>
struct YoloOutputs {
  YoloOutputs(const Notes& notes, std::span<const Output> outputs)
      : extra_values(std::int64_t{notes.keypoints} * notes.values_per_keypoint) {
    const bool has_masks = notes.task == "segment";
    const bool has_boxes = has_masks || notes.task.empty() || notes.task == "detect" || notes.task == "pose";
    if (!has_boxes || outputs.size() != (has_masks ? 2 : 1)) return;
    for (const Output& output : outputs) {
      if (shape_in(output).size() == 3) table = &output;
      if (shape_in(output).size() == 4) extra_values += std::max<std::int64_t>(0, shape_in(output)[1]);
    }
  }

  const Output* table = nullptr;
  std::int64_t extra_values;
};

bool fits_plain_yolo(const Outline& outline, std::span<const Shape> outputs) {
  const auto [table, extra_values] = YoloOutputs(outline.notes, outputs);
  if (table == nullptr) return false;
  const std::int64_t values = (*table)[1];
  const std::int64_t cells = (*table)[2];
  return (values > 4 + extra_values || (values == -1 && !outline.notes.task.empty())) &&
         (cells == -1 || strides_with(cells, outline.size) > 0);
}

bool fits_suppressing_yolo(const Outline& outline, std::span<const Shape> outputs) {
  const auto [table, extra_values] = YoloOutputs(outline.notes, outputs);
  return table != nullptr && (*table)[2] == 6 + extra_values;
}

Head yolo_head(BoxCode code, const Notes& notes, std::int64_t classes, const Level& level) {
  return {.code = code,
          .classes = static_cast<int>(classes),
          .keypoints = notes.keypoints,
          .values_per_keypoint = notes.values_per_keypoint,
          .level_count = 1,
          .levels = {level}};
}

Head read_plain_yolo(const Outline& outline, std::span<const TensorView> outputs) {
  const auto [table, extra_values] = YoloOutputs(outline.notes, outputs);
  const std::int64_t classes = table != nullptr && table->shape[0] == 1 ? table->shape[1] - 4 - extra_values : 0;
  if (classes < 1) throw ModelError("its output has no room for a box and a class");
  return yolo_head(BoxCode::centre_and_size, outline.notes, classes,
                   {.anchors = static_cast<int>(table->shape[2]),
                    .boxes = transposed_field_of(*table),
                    .scores = transposed_field_of(*table, 4),
                    .keypoints = transposed_field_of(*table, 4 + static_cast<int>(classes))});
}

Head read_suppressing_yolo(const Outline& outline, std::span<const TensorView> outputs) {
  const auto [found, extra_values] = YoloOutputs(outline.notes, outputs);
  const std::int64_t rows = found != nullptr ? found->shape[1] : 1;
  const TensorView& table = find_table(outputs, rows, 6 + static_cast<int>(extra_values));
  return yolo_head(BoxCode::corners, outline.notes, 1,
                   {.anchors = static_cast<int>(rows),
                    .boxes = field_of(table),
                    .scores = field_of(table, 4),
                    .label = field_of(table, 5),
                    .keypoints = field_of(table, 6)});
}

constexpr pictures::Resizing yolo_resizing{{640, 640}, pictures::Fit::letterbox, 114};
constexpr pictures::Format yolo_format{.deviation = {255, 255, 255}};

}  // namespace

constinit const Family ultralytics_family{.name = "ultralytics",
                                          .resizing = yolo_resizing,
                                          .format = yolo_format,
                                          .score = 0.25F,
                                          .overlap = 0.7F,
                                          .max_results = 300,
                                          .fits = fits_plain_yolo,
                                          .read = read_plain_yolo};

constinit const Family ultralytics_nms_family{.name = "ultralytics-nms",
                                              .resizing = yolo_resizing,
                                              .format = yolo_format,
                                              .score = 0.25F,
                                              .overlap = 1,
                                              .fits = fits_suppressing_yolo,
                                              .read = read_suppressing_yolo};

}  // namespace treadle::vision
