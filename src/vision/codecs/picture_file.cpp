#include "vision/codecs/picture_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "treadle/errors.hpp"
#include "vision/geometry.hpp"

namespace treadle::vision {
namespace {

const Codec& codec_for(std::string_view file) {
  for (const Codec* codec : {&jpeg_codec, &png_codec, &webp_codec, &tiff_codec, &heif_codec, &bmp_codec, &gif_codec}) {
    if (codec->recognises(file)) return *codec;
  }
  std::string start(file.substr(0, 16));
  std::ranges::replace_if(start, [](char letter) { return letter < ' ' || letter > '~'; }, '.');
  throw InvalidInput(fmt::format(
      "the file is not a JPEG, PNG, WebP, TIFF, HEIC, AVIF, BMP or GIF picture: it starts with '{}'", start));
}

template <class Read>
auto naming_the_codec(const Codec& codec, const Read& read) {
  try {
    return read();
  } catch (const InvalidInput& error) {
    throw InvalidInput(fmt::format("the {} file cannot be decoded: {}", codec.name, error.what()));
  }
}

}  // namespace

PictureFile::PictureFile(const TensorView& bytes, std::int64_t max_pixels)
    : file_(static_cast<const char*>(bytes.data), bytes.bytes()),
      codec_(codec_for(file_)),
      header_(naming_the_codec(codec_, [&] { return codec_.read_header(file_); })) {
  const auto [width, height] = header_.size;
  if (std::min(width, height) < 1 || std::max(width, height) > longest_side ||
      std::int64_t{width} * height > max_pixels) {
    throw InvalidInput(fmt::format("the {} file claims {}x{} pixels, and the limit is {} (max_pixels), or {} a side",
                                   codec_.name, static_cast<unsigned>(width), static_cast<unsigned>(height), max_pixels,
                                   longest_side));
  }
}

pictures::Size PictureFile::upright_size() const noexcept {
  return header_.orientation >= 5 ? pictures::Size{header_.size.height, header_.size.width} : header_.size;
}

Tensor PictureFile::decode() const {
  return naming_the_codec(codec_, [&] { return codec_.decode(file_, header_.size); });
}

std::string PictureFile::plain_jpeg() const { return &codec_ == &jpeg_codec ? as_plain_jpeg(file_) : std::string(); }

int exif_orientation(std::string_view exif) {
  using namespace std::string_view_literals;
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8 | bytes_of(exif)[at + (exif.front() == 'M' ? i : bytes - 1 - i)];
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t long_type = 4;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != orientation_tag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace treadle::vision
