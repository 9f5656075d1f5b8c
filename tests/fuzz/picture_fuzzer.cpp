// A picture file: what it is taken for, its orientation, and whether decoding hardware may have it.
#include <cstdio>
// jpeglib.h needs FILE.
#include <jpeglib.h>

#include <cstring>
#include <random>

#include "target.hpp"
#include "treadle/errors.hpp"
#include "vision/codecs/picture_file.hpp"

namespace treadle::fuzz {
namespace {

vision::PictureFile open_picture(std::string_view file) {
  return {view(file.data(), file.size(), DType::uint8, {std::ssize(file)}), 1 << 16};
}

// Noise, so that even a small one is long enough to be checked in several legs.
std::string noisy_jpeg(unsigned side, int components, int sampling, unsigned restarts, bool own_tables) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&jpeg);
  std::string file(1 << 16, '\0');
  auto* start = reinterpret_cast<unsigned char*>(file.data());
  unsigned long length = file.size();
  jpeg_mem_dest(&jpeg, &start, &length);
  jpeg.image_width = jpeg.image_height = side;
  jpeg.input_components = components;
  jpeg.in_color_space = components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 95, TRUE);
  jpeg.comp_info->h_samp_factor = jpeg.comp_info->v_samp_factor = sampling;
  jpeg.restart_interval = restarts;
  jpeg.optimize_coding = static_cast<boolean>(own_tables);
  jpeg_start_compress(&jpeg, TRUE);
  std::mt19937 random(side);
  for (std::vector<JSAMPLE> row(std::size_t{side} * components); jpeg.next_scanline < side;) {
    for (JSAMPLE& level : row) level = random() % (1 << jpeg.next_scanline / 8 % 9);
    JSAMPROW first = row.data();
    jpeg_write_scanlines(&jpeg, &first, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  file.resize(length);
  require(open_picture(file).plain_jpeg() == file, "hardware gets a plain JPEG as it is");
  return file;
}

void check_for_hardware(const vision::PictureFile& file) {
  const std::string plain = file.plain_jpeg();
  if (plain.empty()) return;
  try {
    const Tensor given = file.decode();
    const Tensor passed_on = open_picture(plain).decode();
    require(given.shape() == passed_on.shape() && std::memcmp(given.data(), passed_on.data(), given.bytes()) == 0,
            "hardware gets the same picture");
  } catch (const InvalidInput&) {
    require(false, "hardware gets only what libjpeg finds whole");
  }
}

}  // namespace

std::vector<std::string> samples() {
  using namespace std::string_literals;
  const std::string small = noisy_jpeg(9, 3, 2, 0, false);
  const std::string exif = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s;
  const std::string png = pictures::encode(view(small.data(), 81, DType::uint8, {9, 9}), "png");
  return {small,
          noisy_jpeg(128, 3, 2, 0, false),
          noisy_jpeg(90, 3, 1, 0, true),
          noisy_jpeg(120, 1, 1, 0, true),
          noisy_jpeg(40, 3, 2, 1, true),
          noisy_jpeg(136, 3, 2, 45, false),
          small.substr(0, 2) + "\xFF\xE1\0\x1E"s + exif + small.substr(2),
          png + "\0\0\0\x16"s + "eXIf" + exif.substr(6),
          "BM\0\0\0\0\0\0\0\0\x1A\0\0\0\x0C\0\0\0\x01\0\x01\0\x01\0\x18\0RGB\0"s,
          "GIF89a\x01\0\x01\0\x80\0\0RGBrgb,\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0;"s,
          "RIFF\x1A\0\0\0WEBPVP8L\x0D\0\0\0\x2F\0\0\0\x10\x07\x10\x11\x11\x88\x88\xFE\x07\0"s};
}

void feed(std::string_view bytes) {
  const int orientation = vision::exif_orientation(bytes);
  require(orientation >= 1 && orientation <= 8, "an orientation is from 1 to 8");
  if (bytes.empty()) return;
  try {
    const vision::PictureFile file = open_picture(bytes);
    check_for_hardware(file);
    const Shape shape = file.decode().shape();
    require(shape[0] == file.header().size.height && shape[1] == file.header().size.width, "the header gives the size");
  } catch (const InvalidInput&) {
    return;
  }
}

}  // namespace treadle::fuzz
