#include "vision/geometry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <complex>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle {
namespace {

// Past this, a float no longer tells neighbouring pixels apart.
constexpr int farthest = 1 << 24;

void require_coordinates(std::span<const float> values, std::string_view what) {
  if (!std::ranges::all_of(values, [](float value) { return std::abs(value) <= farthest; }))
    throw InvalidInput(fmt::format("the {} {} is not in a picture's pixels", what, values));
}

// For pixels that are `step` apart in the source, with the edge before the first of them at `start`.
double first_centre(double start, double step) { return start + step / 2 - 0.5; }

}  // namespace

pictures::Placement pictures::place(Size picture, const Resizing& resizing) {
  const Size size = resizing.size;
  const Fit fit = resizing.fit;
  vision::check_size(size);
  if (picture.width < 1 || picture.height < 1) throw InvalidInput("the picture has no pixels");
  Size copy = size;
  if (fit != Fit::stretch) {
    const bool is_wider = std::int64_t{picture.width} * size.height > std::int64_t{picture.height} * size.width;
    // Each rounds as the models that use it were trained.
    const auto scaled = [rounds = fit == Fit::letterbox](int side, int to, int from) {
      const double exact = static_cast<double>(side) * to / from;
      return static_cast<int>(std::clamp<double>(rounds ? std::nearbyint(exact) : exact, 1, farthest));
    };
    if (is_wider == (fit == Fit::letterbox || fit == Fit::letterbox_corner)) {
      copy.height = scaled(picture.height, size.width, picture.width);
    } else {
      copy.width = scaled(picture.width, size.height, picture.height);
    }
  }
  const bool is_centred = fit == Fit::letterbox || fit == Fit::centre_crop;
  return {.size = fit == Fit::short_side ? copy : size,
          .scale_x = static_cast<double>(copy.width) / picture.width,
          .scale_y = static_cast<double>(copy.height) / picture.height,
          .left = is_centred ? (size.width - copy.width) / 2 : 0,
          .top = is_centred ? (size.height - copy.height) / 2 : 0};
}

namespace vision {

bool is_encoded(const TensorView& picture) {
  const Shape& shape = picture.shape;
  if (picture.dtype != DType::uint8) {
    throw InvalidInput(
        fmt::format("the picture holds {}, and must hold uint8 levels from 0 to 255", name_of(picture.dtype)));
  }
  if (shape.empty() || shape.size() > 3 || (shape.size() == 3 && shape[2] > 4)) {
    throw InvalidInput(fmt::format(
        "the picture's shape is {}, and must be [height, width], or [height, width, channels] with 1 to 4 channels",
        to_text(shape)));
  }
  if (std::ranges::min(shape) < 1) throw InvalidInput(fmt::format("the picture is empty: {}", to_text(shape)));
  if (shape.size() > 1 && std::max(shape[0], shape[1]) > longest_side)
    throw InvalidInput(fmt::format("the picture is {}, and a side may be at most {}", to_text(shape), longest_side));
  if (shape.size() == 1 && (picture.place.on_card() || !is_packed(picture)))
    throw InvalidInput("a picture file's bytes must be in one piece, in host memory");
  return shape.size() == 1;
}

void check_size(pictures::Size size) {
  if (std::min(size.width, size.height) < 1 || std::max(size.width, size.height) > longest_side)
    throw InvalidInput(
        fmt::format("the size is {}x{}, and each side may be 1 to {}", size.width, size.height, longest_side));
}

Pixels pixels_of(const TensorView& picture) {
  const Shape strides = strides_of(picture);
  return {.data = static_cast<const std::uint8_t*>(picture.data),
          .width = static_cast<int>(picture.shape[1]),
          .height = static_cast<int>(picture.shape[0]),
          .row_stride = strides[0],
          .column_stride = strides[1],
          .channel_stride = picture.shape.size() == 3 && picture.shape[2] >= 3 ? strides[2] : 0};
}

TensorView upright(TensorView stored, int orientation) {
  stored.strides = strides_of(stored);
  if (orientation >= 5) {
    std::swap(stored.shape[0], stored.shape[1]);
    std::swap(stored.strides[0], stored.strides[1]);
  }
  const auto flip = [&](int axis) {
    stored.data = static_cast<const std::byte*>(stored.data) + (stored.shape[axis] - 1) * stored.strides[axis];
    stored.strides[axis] = -stored.strides[axis];
  };
  const int turn = (orientation - 1) % 4;
  if (turn == 1 || turn == 2) flip(1);
  if (turn == 2 || turn == 3) flip(0);
  return stored;
}

Warp resizing_warp(const Pixels& source, const pictures::Resizing& resizing) {
  const pictures::Placement placement = pictures::place({source.width, source.height}, resizing);
  const auto painted = [](int start, double length, int most) {
    return Range{std::max(start, 0), std::min(start + static_cast<int>(std::lround(length)), most) - 1};
  };
  const double across = 1 / placement.scale_x;
  const double down = 1 / placement.scale_y;
  return {.source = source,
          .x = {across, 0, first_centre(-placement.left * across, across), {0, source.width - 1}},
          .y = {0, down, first_centre(-placement.top * down, down), {0, source.height - 1}},
          .columns = painted(placement.left, source.width * placement.scale_x, placement.size.width),
          .rows = painted(placement.top, source.height * placement.scale_y, placement.size.height),
          .pad = resizing.pad,
          .antialias = resizing.antialias};
}

Warp cropping_warp(const Pixels& source, std::span<const float, 4> box, pictures::Size size) {
  require_coordinates(box, "box");
  if (box[2] < box[0] || box[3] < box[1])
    throw InvalidInput(fmt::format("the box {} ends before it starts; give left, top, right and bottom", box));
  const auto window = [](float low, float high) {
    const int first = static_cast<int>(std::floor(low));
    return Range{first, std::max(first, static_cast<int>(std::ceil(high)) - 1)};
  };
  const double across = (double{box[2]} - box[0]) / size.width;
  const double down = (double{box[3]} - box[1]) / size.height;
  return {.source = source,
          .x = {across, 0, first_centre(box[0], across), window(box[0], box[2])},
          .y = {0, down, first_centre(box[1], down), window(box[1], box[3])},
          .columns = {0, size.width - 1},
          .rows = {0, size.height - 1}};
}

// As complex numbers, the turn and scale that fit the face to the template best is one multiplication.
Warp aligning_warp(const Pixels& source, std::span<const float, 10> face, pictures::Size size) {
  using Point = std::complex<double>;
  constexpr std::array<Point, 5> arcface{
      {{38.2946, 51.6963}, {73.5318, 51.5014}, {56.0252, 71.7366}, {41.5493, 92.3655}, {70.7299, 92.2041}}};
  require_coordinates(face, "face");
  const auto found = [&](std::size_t i) { return Point(face[2 * i], face[2 * i + 1]); };
  const auto wanted = [&](std::size_t i) { return (arcface[i] - 56.0) * (size.height / 112.0) + size.width / 2.0; };
  Point found_centre;
  Point wanted_centre;
  for (std::size_t i = 0; i < arcface.size(); ++i) {
    found_centre += found(i);
    wanted_centre += wanted(i);
  }
  found_centre /= 5.0;
  wanted_centre /= 5.0;
  Point agreement;
  double spread = 0;
  for (std::size_t i = 0; i < arcface.size(); ++i) {
    agreement += (wanted(i) - wanted_centre) * std::conj(found(i) - found_centre);
    spread += std::norm(found(i) - found_centre);
  }
  if (std::abs(agreement) < 1e-9) throw InvalidInput(fmt::format("the face {} has no size", face));
  const Point step = spread / agreement;
  const Point origin = found_centre - step * wanted_centre;
  return {.source = source,
          .x = {step.real(), -step.imag(), origin.real(), {-1, source.width}},
          .y = {step.imag(), step.real(), origin.imag(), {-1, source.height}},
          .columns = {0, size.width - 1},
          .rows = {0, size.height - 1}};
}

Target target_for(const pictures::Format& format, pictures::Size size, std::int64_t frames) {
  check_size(size);
  if (format.dtype != DType::float32 && format.dtype != DType::float16 && format.dtype != DType::uint8)
    throw InvalidInput(fmt::format("pictures become float32, float16 or uint8, not {}", name_of(format.dtype)));
  const int channels = format.channels == pictures::Channels::grey ? 1 : 3;
  const std::int64_t column_stride = format.channels_last ? channels : 1;
  Target target{.element_bytes = static_cast<int>(size_of(format.dtype)),
                .width = size.width,
                .height = size.height,
                .channels = channels,
                .bgr = format.channels == pictures::Channels::bgr,
                .row_stride = size.width * column_stride,
                .column_stride = column_stride,
                .channel_stride = format.channels_last ? 1 : frames * size.width * size.height};
  for (std::size_t c = 0; c < 3; ++c) {
    if (!std::isfinite(format.mean[c]) || !std::isnormal(format.deviation[c])) {
      throw InvalidInput(fmt::format("the mean is {} and the deviation {}; both must be finite, and the second not 0",
                                     format.mean, format.deviation));
    }
    target.mean[c] = format.mean[c];
    target.deviation[c] = format.deviation[c];
  }
  return target;
}

Shape batch_shape(const pictures::Format& format, pictures::Size size, std::int64_t rows) {
  const int channels = format.channels == pictures::Channels::grey ? 1 : 3;
  return format.channels_last ? Shape{rows, size.height, size.width, channels}
                              : Shape{rows, channels, size.height, size.width};
}

}  // namespace vision
}  // namespace treadle
