#include "vision/warp.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace treadle::vision {
namespace {

bool is_plain_resize(const Warp& warp, const Target& target) {
  return warp.x.per_row == 0 && warp.y.per_column == 0 && target.channels == 3 && warp.x.window.first >= 0 &&
         warp.y.window.first >= 0 && warp.x.window.last < warp.source.width && warp.y.window.last < warp.source.height;
}

/// The source's rows, resized across, with a plane for each channel. Keeps the last two. One thread.
class ResizedRows {
 public:
  explicit ResizedRows(const Warp& warp) : source_(warp.source) {
    for (int column = warp.columns.first; column <= warp.columns.last; ++column) {
      const Tap tap = tap_at(warp.x, column, 0);
      taps_.push_back({tap.near * source_.column_stride, tap.far * source_.column_stride, tap.weight});
    }
    for (auto& levels : levels_) levels.resize(3 * taps_.size());
  }

  /// Stays valid while a neighbouring row is asked for.
  const std::int16_t* row(int y) {
    std::int16_t* const levels = levels_[y % 2].data();
    if (std::exchange(held_[y % 2], y) == y) return levels;
    const std::uint8_t* const red = source_.data + y * source_.row_stride;
    const std::uint8_t* const green = red + source_.channel_stride;
    const std::uint8_t* const blue = green + source_.channel_stride;
    const std::size_t width = taps_.size();
    for (std::size_t i = 0; i < width; ++i) {
      const auto [near, far, weight] = taps_[i];
      levels[i] = static_cast<std::int16_t>(blend_columns(red[near], red[far], weight));
      levels[width + i] = static_cast<std::int16_t>(blend_columns(green[near], green[far], weight));
      levels[2 * width + i] = static_cast<std::int16_t>(blend_columns(blue[near], blue[far], weight));
    }
    return levels;
  }

 private:
  struct ByteTap {
    std::int64_t near;
    std::int64_t far;
    int weight;
  };

  Pixels source_;
  std::vector<ByteTap> taps_;
  std::array<std::vector<std::int16_t>, 2> levels_;
  std::array<int, 2> held_{-1, -1};
};

// What `warp_pixel` gives, with each tap and each level's number worked out once.
template <class Element>
void resize_rows(const Warp& warp, const Target& target) {
  std::array<std::array<Element, 256>, 3> numbers{};
  for (int channel = 0; channel < 3; ++channel) {
    for (int level = 0; level < 256; ++level) store_level(target, channel, level, numbers[channel].data(), level);
  }
  ResizedRows source(warp);
  const int width = warp.columns.last - warp.columns.first + 1;
  const std::int64_t step = target.column_stride;
  std::vector<std::uint8_t> blended(3 * static_cast<std::size_t>(width));
  const auto fill = [step](Element* line, int from, int to, Element value) {
    if (step == 1) std::fill(line + from, line + to, value);
    for (int column = from; step != 1 && column < to; ++column) line[column * step] = value;
  };
  for (int row = 0; row < target.height; ++row) {
    std::uint8_t* const levels = blended.data();
    if (warp.rows.holds(row)) {
      const Tap tap = tap_at(warp.y, 0, row);
      const std::int16_t* const near = source.row(tap.near);
      const std::int16_t* const far = source.row(tap.far);
      for (int i = 0; i < 3 * width; ++i)
        levels[i] = static_cast<std::uint8_t>(blend_rows(near[i], far[i], tap.weight));
    }
    for (int channel = 0; channel < 3; ++channel) {
      Element* const line =
          static_cast<Element*>(target.data) + warp.offset + row * target.row_stride + channel * target.channel_stride;
      const Element* const number = numbers[channel].data();
      if (!warp.rows.holds(row)) {
        fill(line, 0, target.width, number[warp.pad]);
        continue;
      }
      fill(line, 0, warp.columns.first, number[warp.pad]);
      fill(line, warp.columns.last + 1, target.width, number[warp.pad]);
      const std::uint8_t* const plane = levels + (target.bgr ? 2 - channel : channel) * width;
      Element* const painted = line + warp.columns.first * step;
#pragma GCC unroll 4
      for (int i = 0; i < width; ++i) painted[i * step] = number[plane[i]];
    }
  }
}

}  // namespace

void warp_on_host(const Warp& warp, const Target& target) {
  if (is_plain_resize(warp, target)) {
    if (target.element_bytes == 4) return resize_rows<float>(warp, target);
    if (target.element_bytes == 2) return resize_rows<std::uint16_t>(warp, target);
    return resize_rows<std::uint8_t>(warp, target);
  }
  for (int row = 0; row < target.height; ++row) {
    for (int column = 0; column < target.width; ++column) warp_pixel(warp, target, column, row);
  }
}

}  // namespace treadle::vision
