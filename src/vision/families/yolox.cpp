// Megvii's YOLOX: one table of a box, an objectness and the classes' scores, for the cells of each stride in turn.
#include "treadle/errors.hpp"
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

bool fits_yolox(const Outline& outline, std::span<const Shape> outputs) {
  if (!outline.notes.task.empty() || outputs.size() != 1 || outputs[0].size() != 3 || outputs[0][2] < 6) return false;
  return outputs[0][1] == -1 || strides_with(outputs[0][1], outline.size) > 0;
}

// An export may decode the grid itself. The last cell's centre is then far to the right, and otherwise near 0.
bool decodes_its_grid(const Outline& outline) {
  const TensorView& table = outline.blank.front();
  return field_of(table).at(static_cast<int>(table.shape[1]) - 1) > static_cast<float>(outline.size.width) / 4;
}

// YOLOv6 has the same table, with every objectness set to 1, and takes another input.
bool has_no_objectness(const Outline& outline) {
  const TensorView& table = outline.blank.front();
  for (int row = 0; row < table.shape[1]; ++row) {
    if (field_of(table, 4).at(row) != 1) return false;
  }
  return true;
}

Head read_yolox(const Outline& outline, std::span<const TensorView> outputs) {
  const auto values = static_cast<int>(outputs[0].shape[2]);
  const TensorView& table = find_table(outputs, outputs[0].shape[1], values);
  if (has_no_objectness(outline)) throw ModelError("every objectness is 1, as in YOLOv6, which is not a known family");
  const bool is_decoded = decodes_its_grid(outline);
  Head head{.code = is_decoded ? BoxCode::centre_and_size : BoxCode::centre_and_log_size,
            .classes = values - 5,
            .level_count = strides_with(table.shape[1], outline.size)};
  if (head.level_count == 0) throw ModelError("its output does not have a row for each cell at strides 8, 16 and 32");
  for (int i = 0, first = 0; i < head.level_count; first += head.levels[i++].anchors) {
    const Level grid = grid_level(outline.size, 8 << i);
    Level& level = head.levels[i] = is_decoded ? Level{.anchors = grid.anchors} : grid;
    level.boxes = field_of(table, 0, first);
    level.objectness = field_of(table, 4, first);
    level.scores = field_of(table, 5, first);
  }
  return head;
}

}  // namespace

constinit const Family yolox_family{.name = "yolox",
                                    .resizing = {{640, 640}, pictures::Fit::letterbox_corner, 114},
                                    .format = {.channels = pictures::Channels::bgr},
                                    .score = 0.5F,
                                    .overlap = 0.45F,
                                    .fits = fits_yolox,
                                    .read = read_yolox};

}  // namespace treadle::vision
