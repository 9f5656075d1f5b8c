#include "vision/warp.hpp"

#include <algorithm>
#include <array>
#include <numeric>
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
    const std::int16_t* const far = tap.weight == 0 ? near : resized_across(tap.far);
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
  explicit AveragedRows(const Warp& warp)
      : source_(warp.source),
        down_(warp.y),
        is_dense_(std::abs(source_.column_stride) <= 4 && std::abs(source_.channel_stride) <= 1),
        column_step_(is_dense_ ? source_.column_stride : 3),
        channel_step_(is_dense_ ? source_.channel_stride : 1) {
    const std::int64_t last_column = (source_.width - 1) * column_step_;
    lowest_ = std::min<std::int64_t>(last_column, 0) + std::min<std::int64_t>(2 * channel_step_, 0);
    sums_.resize(std::abs(last_column) + std::abs(2 * channel_step_) + 1);
    for (int column = warp.columns.first; column <= warp.columns.last; ++column) {
      const Spread& spread = across_.emplace_back(warp.x, column, 0);
      for (int x = spread.first; x <= spread.last; ++x) across_weights_.push_back(spread.weight(x));
    }
  }

  void make(int row, std::uint8_t* levels) {
    const Spread down(down_, 0, row);
    down_weights_.clear();
    for (int y = down.first; y <= down.last; ++y) down_weights_.push_back(static_cast<std::uint16_t>(down.weight(y)));
    const std::uint64_t down_total = std::reduce(down_weights_.begin(), down_weights_.end(), std::uint64_t{0});
    const std::uint8_t* const top = source_.data + down.first * source_.row_stride;
    is_dense_ ? sum_bytes(top + lowest_) : sum_columns(top);

    const std::uint32_t* const first_red = sums_.data() - lowest_;
    const std::uint32_t* weight = across_weights_.data();
    const std::int64_t column_step = column_step_;
    const std::int64_t channel_step = channel_step_;
    const std::size_t width = across_.size();
    for (std::size_t i = 0; i < width; ++i) {
      std::uint64_t red = 0;
      std::uint64_t green = 0;
      std::uint64_t blue = 0;
      std::uint64_t total = 0;
      for (int x = across_[i].first; x <= across_[i].last; ++x) {
        const std::uint64_t share = *weight++;
        const std::uint32_t* const sum = first_red + x * column_step;
        total += share;
        red += share * sum[0];
        green += share * sum[channel_step];
        blue += share * sum[2 * channel_step];
      }
      levels[i] = static_cast<std::uint8_t>(mean_level(red, total * down_total));
      levels[width + i] = static_cast<std::uint8_t>(mean_level(green, total * down_total));
      levels[2 * width + i] = static_cast<std::uint8_t>(mean_level(blue, total * down_total));
    }
  }

 private:
  // Sums the rows' bytes as they lie, whatever their order, so that vector units can. Two rows a pass halve the stores.
  void sum_bytes(const std::uint8_t* top) {
    std::ranges::fill(sums_, 0);
    std::uint32_t* const sums = sums_.data();
    const std::int64_t rows = std::ssize(down_weights_);
    for (std::int64_t y = 0; y < rows; y += 2) {
      const std::int64_t next = std::min(y + 1, rows - 1);
      const std::uint8_t* const upper = top + y * source_.row_stride;
      const std::uint8_t* const lower = top + next * source_.row_stride;
      const std::uint16_t above = down_weights_[y];
      const std::uint16_t below = next == y ? 0 : down_weights_[next];
      for (std::size_t i = 0, count = sums_.size(); i < count; ++i)
        sums[i] += static_cast<std::uint16_t>(above * upper[i]) + static_cast<std::uint16_t>(below * lower[i]);
    }
  }

  // A column at a time, as a turned picture's are in one piece.
  void sum_columns(const std::uint8_t* top) {
    const auto [data, width, height, row_stride, column_stride, channel_stride] = source_;
    std::uint32_t* sums = sums_.data();
    for (int x = 0; x < width; ++x, sums += 3) {
      std::uint32_t red = 0;
      std::uint32_t green = 0;
      std::uint32_t blue = 0;
      std::int64_t at = x * column_stride;
      for (const std::uint32_t share : down_weights_) {
        red += share * top[at];
        green += share * top[at + channel_stride];
        blue += share * top[at + 2 * channel_stride];
        at += row_stride;
      }
      sums[0] = red;
      sums[1] = green;
      sums[2] = blue;
    }
  }

  Pixels source_;
  Reach down_;
  /// Whether a row's pixels are close together, and `sums_` has one for each of its bytes. If not, it is packed RGB.
  bool is_dense_;
  std::int64_t column_step_;
  std::int64_t channel_step_;
  /// Where `sums_` starts, from the first pixel's red.
  std::int64_t lowest_ = 0;
  std::vector<Spread> across_;
  std::vector<std::uint32_t> across_weights_;
  std::vector<std::uint16_t> down_weights_;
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
