#include <stb_easy_font.h>

#include <algorithm>
#include <cstring>

#include "treadle/pictures.hpp"
#include "vision/portable.hpp"

namespace treadle::pictures {
namespace {

using Colour = std::array<std::uint8_t, 3>;

// All light enough to carry black letters.
constexpr std::array<Colour, 8> palette{{{64, 224, 96},
                                         {255, 176, 32},
                                         {80, 192, 255},
                                         {255, 112, 176},
                                         {240, 232, 64},
                                         {184, 152, 255},
                                         {64, 232, 216},
                                         {255, 128, 96}}};

/// Paints on packed RGB pixels, and drops what falls outside them. One thread.
class Canvas {
 public:
  explicit Canvas(const Tensor& pixels)
      : levels_(pixels.values<std::uint8_t>()),
        width_(static_cast<float>(pixels.shape()[1])),
        height_(static_cast<float>(pixels.shape()[0])),
        unit_(std::max(1.0F, std::round((width_ + height_) / 1200))) {}

  void outline(const std::array<float, 4>& box, Colour colour) {
    const auto [left, top, right, bottom] = box;
    for (const float y : {top, bottom}) fill(left - unit_, y - unit_, right + unit_, y + unit_, colour);
    for (const float x : {left, right}) fill(x - unit_, top, x + unit_, bottom, colour);
  }

  void dot(float x, float y, Colour colour) {
    const float reach = 1.5F * unit_;
    fill(x - reach, y - reach, x + reach, y + reach, colour);
  }

  /// Above the point where there is room, and always inside the picture.
  void caption(float x, float y, std::string_view words, Colour colour) {
    std::string text;
    for (const unsigned char byte : words.substr(0, 200)) {
      const bool continues_a_character = (byte & 0xC0) == 0x80;
      if (!continues_a_character) text.push_back(byte >= ' ' && byte <= '~' ? static_cast<char>(byte) : '?');
    }
    const float length = static_cast<float>(stb_easy_font_width(text.data()) + 3) * unit_;
    const float tall = 12 * unit_;
    const float left = std::round(vision::clamped(x - unit_, 0, std::max(0.0F, width_ - length)));
    const float top = std::round(vision::clamped(y - tall, 0, std::max(0.0F, height_ - tall)));
    fill(left, top, left + length, top + tall, colour);
    // Each stroke is four corners of x, y, z and a colour.
    std::vector<std::array<float, 16>> strokes(16 * text.size());
    strokes.resize(stb_easy_font_print(2, 2, text.data(), nullptr, strokes.data(),
                                       static_cast<int>(strokes.size() * sizeof(strokes[0]))));
    for (const auto& stroke : strokes)
      fill(left + stroke[0] * unit_, top + stroke[1] * unit_, left + stroke[8] * unit_, top + stroke[9] * unit_, {});
  }

 private:
  void fill(float left, float top, float right, float bottom, Colour colour) {
    const auto pixel = [](float at, float most) { return std::lround(vision::clamped(at, 0, most)); };
    const long width = std::lround(width_);
    const long first = pixel(left, width_);
    const long end = pixel(right, width_);
    for (long y = pixel(top, height_); y < pixel(bottom, height_); ++y) {
      for (long x = first; x < end; ++x) std::memcpy(&levels_[3 * (y * width + x)], colour.data(), 3);
    }
  }

  std::span<std::uint8_t> levels_;
  float width_;
  float height_;
  float unit_;
};

}  // namespace

Tensor draw(const TensorView& picture, std::span<const Mark> marks) {
  Tensor pixels = decode(picture);
  Canvas canvas(pixels);
  // Backwards, so that the best are on top.
  for (auto mark = marks.rbegin(); mark != marks.rend(); ++mark) {
    const Colour colour = palette[static_cast<unsigned>(mark->label) % palette.size()];
    canvas.outline(mark->box, colour);
    for (std::size_t i = 0; i + 1 < mark->keypoints.size(); i += 2)
      canvas.dot(mark->keypoints[i], mark->keypoints[i + 1], colour);
    if (!mark->caption.empty()) canvas.caption(mark->box[0], mark->box[1], mark->caption, colour);
  }
  return pixels;
}

}  // namespace treadle::pictures
