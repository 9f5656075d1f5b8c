// The Ultra-Light face detector: scores for the background and a face, and corners as shares of the input.
#include "treadle/errors.hpp"
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

bool fits_ultra_light(const Outline& /*outline*/, std::span<const Shape> outputs) {
  return outputs.size() == 2 && count_tables(outputs, 2) == 1 && count_tables(outputs, 4) == 1 &&
         outputs[0].size() == 3 && outputs[1].size() == 3;
}

// Another export has the same signature, and gives offsets from anchors. Read as corners, many are inside out.
void require_corners(const TensorView& table) {
  const Field boxes = field_of(table);
  int inside_out = 0;
  for (int i = 0; i < table.shape[1]; ++i) {
    if (boxes.at(i, 2) < boxes.at(i, 0) || boxes.at(i, 3) < boxes.at(i, 1)) ++inside_out;
  }
  if (inside_out > table.shape[1] / 4)
    throw ModelError("its boxes are not corners; use the export with postprocessing, which decodes them");
}

Head read_ultra_light(const Outline& outline, std::span<const TensorView> outputs) {
  const std::int64_t anchors = outputs[0].shape[1];
  const bool is_loading = outputs[0].data == outline.blank[0].data();
  if (is_loading) require_corners(find_table(outputs, anchors, 4));
  return {.code = BoxCode::corners,
          .level_count = 1,
          .levels = {{.anchors = static_cast<int>(anchors),
                      .boxes = field_of(find_table(outputs, anchors, 4)),
                      .scores = field_of(find_table(outputs, anchors, 2), 1),
                      .unit_x = static_cast<float>(outline.size.width),
                      .unit_y = static_cast<float>(outline.size.height)}}};
}

}  // namespace

// Its own code resizes as OpenCV does, which skips most of a photograph's pixels for so small an input, and loses
// faces.
constinit const Family ultra_light_family{
    .name = "ultra-light",
    .resizing = {.size = {320, 240}, .fit = pictures::Fit::stretch, .antialias = true},
    .format = {.mean = {127, 127, 127}, .deviation = {128, 128, 128}},
    .score = 0.7F,
    .overlap = 0.3F,
    .subject = "face",
    .fits = fits_ultra_light,
    .read = read_ultra_light};

}  // namespace treadle::vision
