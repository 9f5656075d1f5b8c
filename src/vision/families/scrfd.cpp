// InsightFace's SCRFD: scores, distances to a box's sides and perhaps keypoints, for each of three or five strides.
#include "vision/families/family.hpp"

namespace treadle::vision {
namespace {

bool fits_scrfd(const Outline& /*outline*/, std::span<const Shape> outputs) {
  const int strides = count_tables(outputs, 4);
  const int keypoints = count_tables(outputs, 10);
  return (strides == 3 || strides == 5) && count_tables(outputs, 1) == strides &&
         (keypoints == 0 || keypoints == strides) && std::ssize(outputs) == 2 * strides + keypoints;
}

Head read_scrfd(const Outline& outline, std::span<const TensorView> outputs) {
  const int strides = outputs.size() % 5 == 0 ? 5 : 3;
  Head head{.code = BoxCode::distances_to_sides,
            .keypoints = std::ssize(outputs) == 3 * strides ? 5 : 0,
            .level_count = strides};
  for (int i = 0; i < strides; ++i) {
    Level& level = head.levels[i] = grid_level(outline.size, 8 << i, strides == 3 ? 2 : 1);
    level.scores = field_of(find_table(outputs, level.anchors, 1));
    level.boxes = field_of(find_table(outputs, level.anchors, 4));
    if (head.keypoints > 0) level.keypoints = field_of(find_table(outputs, level.anchors, 10));
  }
  return head;
}

}  // namespace

constinit const Family scrfd_family{.name = "scrfd",
                                    .resizing = {{640, 640}, pictures::Fit::letterbox_corner},
                                    .format = {.mean = {127.5, 127.5, 127.5}, .deviation = {128, 128, 128}},
                                    .score = 0.5F,
                                    .overlap = 0.4F,
                                    .subject = "face",
                                    .fits = fits_scrfd,
                                    .read = read_scrfd};

}  // namespace treadle::vision
