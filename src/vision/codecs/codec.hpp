// One for each kind of picture file. Every function is safe from any thread, and throws InvalidInput with the reason
// for a file that it cannot read.
#pragma once

#include <string>
#include <string_view>

#include "treadle/pictures.hpp"

namespace treadle::vision {

struct Header {
  /// As stored.
  pictures::Size size;
  /// Exif's, from 1 to 8.
  int orientation = 1;
};

struct Codec {
  std::string_view name;
  bool (*recognises)(std::string_view file);
  /// Allocates nothing that depends on the picture's size.
  Header (*read_header)(std::string_view file);
  /// Pixels as stored, of the size that the header gave, with 1, 3 or 4 channels.
  Tensor (*decode)(std::string_view file, pictures::Size size);
};

extern const Codec jpeg_codec;
extern const Codec png_codec;
extern const Codec webp_codec;
extern const Codec tiff_codec;
extern const Codec heif_codec;
extern const Codec bmp_codec;
extern const Codec gif_codec;

/// The orientation in an Exif block; 1 where it has none, or is damaged.
[[nodiscard]] int exif_orientation(std::string_view exif);

/// A JPEG that is one whole baseline scan in a common colour layout, under a header of the plainest form, which no
/// other decoder can read differently. Empty for any other JPEG.
[[nodiscard]] std::string as_plain_jpeg(std::string_view file);

/// These take packed RGB pixels on the host.
[[nodiscard]] std::string encode_jpeg(const Tensor& pixels);
[[nodiscard]] std::string encode_png(const Tensor& pixels);

[[nodiscard]] inline const unsigned char* bytes_of(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

}  // namespace treadle::vision
