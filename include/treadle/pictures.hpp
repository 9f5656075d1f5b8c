// The steps between a picture and a model. Every function is safe from any thread.
//
// A picture is a uint8 tensor in any layout: the bytes of a file (rank 1, on the host), grey pixels ([height, width]),
// or pixels of 1 to 4 channels ([height, width, channels]: grey or RGB, then an alpha that is ignored). A step runs
// where the pixels are and leaves its result there. On a card it is queued on the picture's stream, and not waited for.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "treadle/tensor.hpp"

namespace treadle::pictures {

/// A file whose header claims more pixels is refused, unless `max_pixels` says otherwise.
inline constexpr std::int64_t usual_max_pixels = std::int64_t{1} << 28;

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

enum class Fit {
  /// Fills the size, whatever that does to the proportions.
  stretch,
  /// The largest copy that fits inside the size, centred and padded.
  letterbox,
  /// The same, at the top left.
  letterbox_corner,
  /// The smallest copy that covers the size. The result is as large as that copy.
  short_side,
  /// The middle of that copy, cut to the size.
  centre_crop,
};

struct Resizing {
  Size size;
  Fit fit = Fit::stretch;
  /// The grey level of the padding.
  std::uint8_t pad = 0;
  /// Whether shrinking takes in every pixel, as Pillow's bilinear does, and not just the nearest four, as OpenCV's
  /// does.
  bool antialias = false;
};

/// Where a resizing puts a picture: its point (x, y) goes to (x * scale_x + left, y * scale_y + top).
struct Placement {
  /// Of the result.
  Size size;
  double scale_x = 1;
  double scale_y = 1;
  int left = 0;
  int top = 0;
};

enum class Channels { rgb, bgr, grey };

/// How a model wants its pixels: as (level - mean) / deviation, with levels from 0 to 255, in its own channel order.
struct Format {
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};
  Channels channels = Channels::rgb;
  /// [n, height, width, channels] in place of [n, channels, height, width].
  bool channels_last = false;
  /// float32, float16 or uint8.
  DType dtype = DType::float32;
};

/// A file's bytes, as a picture. Throws InvalidInput where it cannot be read.
[[nodiscard]] Tensor read(const std::filesystem::path& path);
/// The same pixels with red and blue exchanged, without a copy: for BGR pictures, such as OpenCV's.
[[nodiscard]] TensorView swap_red_blue(const TensorView& picture);
/// Upright, and from the header alone.
[[nodiscard]] Size size_of(const TensorView& picture);

/// Upright RGB pixels, [height, width, 3], on the card with this ordinal or on the host. Takes any picture, so it also
/// uploads and downloads pixels. Throws InvalidInput for a file that is damaged, too large, or no picture.
[[nodiscard]] Tensor decode(const TensorView& picture, int card = Place::host,
                            std::int64_t max_pixels = usual_max_pixels);

[[nodiscard]] Placement place(Size picture, const Resizing& resizing);
/// Bilinear, to [height, width, 3].
[[nodiscard]] Tensor resize(const TensorView& picture, const Resizing& resizing);
/// A batch of one, resized in the same pass if asked.
[[nodiscard]] Tensor normalise(const TensorView& picture, const Format& format,
                               const std::optional<Resizing>& resizing = {});
/// A batch with a row for each box: four values each, left, top, right and bottom. Past the picture's edge is black.
[[nodiscard]] Tensor crop(const TensorView& picture, std::span<const float> boxes, Size size, const Format& format);
/// A batch with a row for each face, turned and scaled onto ArcFace's template. A face is ten values: x and y of the
/// eyes, the nose and the corners of the mouth.
[[nodiscard]] Tensor align(const TensorView& picture, std::span<const float> keypoints, Size size,
                           const Format& format);
/// [1, channels, frames, height, width], or [1, frames, height, width, channels]. The frames must be in one place.
[[nodiscard]] Tensor clip(std::span<const TensorView> frames, const Format& format,
                          const std::optional<Resizing>& resizing = {});

/// What `draw` shows of one thing.
struct Mark {
  std::array<float, 4> box{};
  /// Characters outside ASCII are drawn as '?'.
  std::string caption;
  /// Chooses the colour.
  int label = 0;
  /// x and y of each.
  std::span<const float> keypoints;
};

/// An RGB copy on the host, with the marks on it.
[[nodiscard]] Tensor draw(const TensorView& picture, std::span<const Mark> marks);
/// The bytes of a file, where `type` is "jpeg", "jpg" or "png".
[[nodiscard]] std::string encode(const TensorView& picture, std::string_view type);
/// Writes a file of the type that the path's extension names.
void save(const TensorView& picture, const std::filesystem::path& path);

/// A packed copy on the host of any tensor, once its stream has made it.
[[nodiscard]] Tensor to_host(const TensorView& tensor);

}  // namespace treadle::pictures
