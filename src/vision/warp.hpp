// From a picture's pixels to a model's numbers, in one pass. Plain values, shared by the host and the kernel.
// The interpolation is in fixed point, so both get the same levels, and rounds as OpenCV's does, which models expect.
#pragma once

#include "vision/portable.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): kernels cannot call std::array
namespace treadle::vision {

/// RGB through any strides, which also express grey, BGR and each orientation.
struct Pixels {
  const std::uint8_t* data;
  int width;
  int height;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t channel_stride;
};

/// Both ends included.
struct Range {
  int first;
  int last;

  [[nodiscard]] TREADLE_PORTABLE bool holds(int index) const { return index >= first && index <= last; }
};

/// One axis of the source: where each pixel of the result reads it.
struct Reach {
  double per_column;
  double per_row;
  double origin;
  /// Reads stay within this. Those that fall outside the picture get the padding.
  Range window;
};

/// How one picture fills one row of a batch.
struct Warp {
  Pixels source;
  Reach x;
  Reach y;
  /// The part of the result that is not padding.
  Range columns;
  Range rows;
  int pad;
  /// Only for a resize of a whole picture.
  bool antialias;
  /// Where the result starts in the target, in elements.
  std::int64_t offset;
};

/// A batch to fill. Strides are in elements.
struct Target {
  void* data;
  /// 1, 2 or 4: uint8, float16 or float32.
  int element_bytes;
  int width;
  int height;
  int channels;
  bool bgr;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t channel_stride;
  float mean[3];
  float deviation[3];
};

/// The argument of the kernel `treadle_warp`.
struct WarpLaunch {
  static constexpr int most_warps = 8;

  Target target;
  int count;
  Warp warps[most_warps];
};

/// Two neighbours on an axis, and the second's share in 2048ths.
struct Tap {
  int near;
  int far;
  int weight;
};

TREADLE_PORTABLE Tap tap_at(const Reach& reach, int column, int row) {
  const float position = clamped(static_cast<float>(reach.per_column * column + reach.per_row * row + reach.origin),
                                 static_cast<float>(reach.window.first), static_cast<float>(reach.window.last));
  const float whole = floorf(position);
  const int near = static_cast<int>(whole);
  return {near, near < reach.window.last ? near + 1 : near, static_cast<int>(rintf((position - whole) * 2048))};
}

/// A level in 128ths.
TREADLE_PORTABLE int blend_columns(int near, int far, int weight) { return (near * 2048 + (far - near) * weight) >> 4; }

TREADLE_PORTABLE int blend_rows(int near, int far, int weight) {
  // In 16 bits, which vector units multiply quickly.
  const auto share = [](int level, int part) {
    return static_cast<std::int16_t>((static_cast<std::int16_t>(level) * static_cast<std::int16_t>(part)) >> 16);
  };
  return (share(near, 2048 - weight) + share(far, weight) + 2) >> 2;
}

/// The source pixels on one axis that an antialiased pixel is the mean of, weighted by a triangle as in Pillow.
struct Spread {
  TREADLE_PORTABLE Spread(const Reach& reach, int column, int row)
      : centre(static_cast<float>(reach.per_column * column + reach.per_row * row + reach.origin)),
        radius(fmaxf(1, static_cast<float>(reach.per_column + reach.per_row))),
        first(static_cast<int>(fmaxf(ceilf(centre - radius), 0))),
        last(static_cast<int>(fminf(floorf(centre + radius), static_cast<float>(reach.window.last)))) {}

  [[nodiscard]] TREADLE_PORTABLE std::uint32_t weight(int index) const {
    return static_cast<std::uint32_t>(rintf(256 * fmaxf(0, 1 - fabsf(static_cast<float>(index) - centre) / radius)));
  }

  float centre;
  float radius;
  int first;
  int last;
};

TREADLE_PORTABLE int mean_level(std::uint64_t sum, std::uint64_t weights) {
  return static_cast<int>(rintf(static_cast<float>(sum) / static_cast<float>(weights)));
}

TREADLE_PORTABLE int grey_of(int red, int green, int blue) {
  return (red * 9798 + green * 19235 + blue * 3735 + (1 << 14)) >> 15;
}

/// Writes the number that a level of one of the target's channels stands for, as element `index` of `to`.
TREADLE_PORTABLE void store_level(const Target& target, int channel, int level, void* to, std::int64_t index) {
  const float value = (static_cast<float>(level) - target.mean[channel]) / target.deviation[channel];
  if (target.element_bytes == 4) {
    static_cast<float*>(to)[index] = value;
  } else if (target.element_bytes == 2) {
    static_cast<std::uint16_t*>(to)[index] = to_half(value);
  } else {
    static_cast<std::uint8_t*>(to)[index] = static_cast<std::uint8_t>(rintf(clamped(value, 0, 255)));
  }
}

TREADLE_PORTABLE int level_at(const Warp& warp, int x, int y, int channel) {
  const Pixels& source = warp.source;
  if (x < 0 || y < 0 || x >= source.width || y >= source.height) return warp.pad;
  return source.data[y * source.row_stride + x * source.column_stride + channel * source.channel_stride];
}

TREADLE_PORTABLE void average_pixel(const Warp& warp, int column, int row, int* rgb) {
  const Spread across(warp.x, column, row);
  const Spread down(warp.y, column, row);
  std::uint64_t sums[3] = {};
  std::uint64_t weights = 0;
  for (int y = down.first; y <= down.last; ++y) {
    for (int x = across.first; x <= across.last; ++x) {
      const std::uint64_t weight = down.weight(y) * across.weight(x);
      weights += weight;
      for (int c = 0; c < 3; ++c) sums[c] += weight * level_at(warp, x, y, c);
    }
  }
  for (int c = 0; c < 3; ++c) rgb[c] = mean_level(sums[c], weights);
}

TREADLE_PORTABLE void warp_pixel(const Warp& warp, const Target& target, int column, int row) {
  int rgb[3] = {warp.pad, warp.pad, warp.pad};
  const bool is_painted = warp.columns.holds(column) && warp.rows.holds(row);
  if (is_painted && warp.antialias) {
    average_pixel(warp, column, row, rgb);
  } else if (is_painted) {
    const Tap x = tap_at(warp.x, column, row);
    const Tap y = tap_at(warp.y, column, row);
    for (int c = 0; c < 3; ++c) {
      rgb[c] = blend_rows(blend_columns(level_at(warp, x.near, y.near, c), level_at(warp, x.far, y.near, c), x.weight),
                          blend_columns(level_at(warp, x.near, y.far, c), level_at(warp, x.far, y.far, c), x.weight),
                          y.weight);
    }
  }
  const std::int64_t at = warp.offset + row * target.row_stride + column * target.column_stride;
  if (target.channels == 1) return store_level(target, 0, grey_of(rgb[0], rgb[1], rgb[2]), target.data, at);
  for (int c = 0; c < 3; ++c)
    store_level(target, c, target.bgr ? rgb[2 - c] : rgb[c], target.data, at + c * target.channel_stride);
}

/// Does on the host what `treadle_warp` does for one warp. Safe from any thread.
void warp_on_host(const Warp& warp, const Target& target);

}  // namespace treadle::vision
// NOLINTEND(modernize-avoid-c-arrays)
