// The Ultra-Light face detector: scores for the background and a face, and corners as shares of the input.
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

bool fits_ultra_light(const Outline& /*outline*/, std::span<const Shape> outputs) {
  return outputs.size() == 2 && count_tables(outputs, 2) == 1 && count_tables(outputs, 4) == 1 &&
         outputs[0].size() == 3 && outputs[1].size() == 3;
}

Head read_ultra_light(const Outline& outline, std::span<const TensorView> outputs) {
  const std::int64_t anchors = outputs[0].shape[1];
  return {.code = BoxCode::corners,
          .level_count = 1,
          .levels = {{.anchors = static_cast<int>(anchors),
                      .boxes = field_of(find_table(outputs, anchors, 4)),
                      .scores = field_of(find_table(outputs, anchors, 2), 1),
                      .unit_x = static_cast<float>(outline.size.width),
                      .unit_y = static_cast<float>(outline.size.height)}}};
}

}  // namespace

constinit const Family ultra_light_family{.name = "ultra-light",
                                          .resizing = {{320, 240}, pictures::Fit::stretch},
                                          .format = {.mean = {127, 127, 127}, .deviation = {128, 128, 128}},
                                          .score = 0.7F,
                                          .overlap = 0.3F,
                                          .subject = "face",
                                          .fits = fits_ultra_light,
                                          .read = read_ultra_light};

}  // namespace treadle::vision
