#include "vision/warp.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

namespace treadle::vision {
namespace {

bool is_plain_resize(const Warp& warp, const Target& target) {
  return warp.x.per_row == 0 && warp.y.per_column == 0 && target.channels == 3 && warp.x.window.first >= 0 &&
         warp.y.window.first >= 0 && warp.x.window.last < warp.source.width && warp.y.window.last < warp.source.height;
}

/// Gives the painted part of the result's rows, with a plane for each channel. One thread.
class BlendedRows {
 public:
  explicit BlendedRows(const Warp& warp) : source_(warp.source), down_(warp.y) {
    for (int column = warp.columns.first; column <= warp.columns.last; ++column) {
      const Tap tap = tap_at(warp.x, column, 0);
      taps_.push_back({tap.near * source_.column_stride, tap.far * source_.column_stride, tap.weight});
    }
    for (auto& levels : levels_) levels.resize(3 * taps_.size());
  }

  void make(int row, std::uint8_t* levels) {
    const Tap tap = tap_at(down_, 0, row);
    const std::int16_t* const near = resized_across(tap.near);
    const std::int16_t* const far = resized_across(tap.far);
    for (std::size_t i = 0, count = 3 * taps_.size(); i < count; ++i)
      levels[i] = static_cast<std::uint8_t>(blend_rows(near[i], far[i], tap.weight));
  }

 private:
  struct ByteTap {
    std::int64_t near;
    std::int64_t far;
    int weight;
  };

  // Keeps the last two, which are neighbours.
  const std::int16_t* resized_across(int y) {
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

  Pixels source_;
  Reach down_;
  std::vector<ByteTap> taps_;
  std::array<std::vector<std::int16_t>, 2> levels_;
  std::array<int, 2> held_{-1, -1};
};

/// The same, antialiased. The sums are exact, so taking them down and then across changes nothing. One thread.
class AveragedRows {
 public:
  explicit AveragedRows(const Warp& warp) : source_(warp.source), down_(warp.y), sums_(3 * source_.width) {
    for (int column = warp.columns.first; column <= warp.columns.last; ++column) {
      const Spread& spread = across_.emplace_back(warp.x, column, 0);
      for (int x = spread.first; x <= spread.last; ++x) weights_.push_back(spread.weight(x));
    }
  }

  void make(int row, std::uint8_t* levels) {
    const Spread down(down_, 0, row);
    std::uint64_t down_weights = 0;
    std::ranges::fill(sums_, 0);
    for (int y = down.first; y <= down.last; ++y) {
      down_weights += down.weight(y);
      add(source_.data + y * source_.row_stride, static_cast<std::uint16_t>(down.weight(y)));
    }
    const std::uint32_t* weight = weights_.data();
    for (std::size_t i = 0; i < across_.size(); ++i) {
      std::array<std::uint64_t, 3> sums{};
      std::uint64_t weights = 0;
      for (int x = across_[i].first; x <= across_[i].last; ++x, ++weight) {
        weights += *weight;
        for (int c = 0; c < 3; ++c) sums[c] += std::uint64_t{*weight} * sums_[3 * x + c];
      }
      for (std::size_t c = 0; c < 3; ++c)
        levels[c * across_.size() + i] = static_cast<std::uint8_t>(mean_level(sums[c], weights * down_weights));
    }
  }

 private:
  void add(const std::uint8_t* line, std::uint16_t weight) {
    std::uint32_t* const sums = sums_.data();
    const auto [data, width, height, row_stride, column_stride, channel_stride] = source_;
    if (column_stride == 3 && channel_stride == 1) {
      for (int i = 0; i < 3 * width; ++i) sums[i] += static_cast<std::uint16_t>(weight * line[i]);
      return;
    }
    for (int x = 0; x < width; ++x) {
      for (int c = 0; c < 3; ++c) sums[3 * x + c] += weight * line[x * column_stride + c * channel_stride];
    }
  }

  Pixels source_;
  Reach down_;
  std::vector<Spread> across_;
  std::vector<std::uint32_t> weights_;
  std::vector<std::uint32_t> sums_;
};

// What `warp_pixel` gives, with each tap and each level's number worked out once.
template <class Element>
void resize_rows(const Warp& warp, const Target& target) {
  std::array<std::array<Element, 256>, 3> numbers{};
  for (int channel = 0; channel < 3; ++channel) {
    for (int level = 0; level < 256; ++level) store_level(target, channel, level, numbers[channel].data(), level);
  }
  std::optional<BlendedRows> blending;
  std::optional<AveragedRows> averaging;
  warp.antialias ? void(averaging.emplace(warp)) : void(blending.emplace(warp));
  const int width = warp.columns.last - warp.columns.first + 1;
  const std::int64_t step = target.column_stride;
  std::vector<std::uint8_t> blended(3 * static_cast<std::size_t>(width));
  const auto fill = [step](Element* line, int from, int to, Element value) {
    if (step == 1) std::fill(line + from, line + to, value);
    for (int column = from; step != 1 && column < to; ++column) line[column * step] = value;
  };
  for (int row = 0; row < target.height; ++row) {
    std::uint8_t* const levels = blended.data();
    if (warp.rows.holds(row)) blending ? blending->make(row, levels) : averaging->make(row, levels);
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
