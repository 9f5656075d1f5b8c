// libfacedetection's YuNet: a class score, an objectness, a box and keypoints, for each of three strides.
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

bool fits_yunet(const Outline& /*outline*/, std::span<const Shape> outputs) {
  return outputs.size() == 12 && count_tables(outputs, 1) == 6 && count_tables(outputs, 4) == 3 &&
         count_tables(outputs, 10) == 3;
}

Head read_yunet(const Outline& outline, std::span<const TensorView> outputs) {
  Head head{.code = BoxCode::centre_and_log_size, .geometric_mean = true, .keypoints = 5, .level_count = 3};
  for (int i = 0; i < head.level_count; ++i) {
    Level& level = head.levels[i] = grid_level(outline.size, 8 << i);
    // Their mean is the same whichever of the two is which.
    level.scores = field_of(find_table(outputs, level.anchors, 1));
    level.objectness = field_of(find_table(outputs, level.anchors, 1, 1));
    level.boxes = field_of(find_table(outputs, level.anchors, 4));
    level.keypoints = field_of(find_table(outputs, level.anchors, 10));
  }
  return head;
}

}  // namespace

constinit const Family yunet_family{.name = "yunet",
                                    .resizing = {{640, 640}, pictures::Fit::letterbox_corner},
                                    .format = {.channels = pictures::Channels::bgr},
                                    .score = 0.7F,
                                    .overlap = 0.3F,
                                    .subject = "face",
                                    .fits = fits_yunet,
                                    .read = read_yunet};

}  // namespace treadle::vision
