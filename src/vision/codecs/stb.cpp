// BMP and GIF, through stb_image. An animation gives its first frame.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#include <stb_image.h>

#include <algorithm>

#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"

namespace treadle::vision {
namespace {

/// stb_image reads zeros past a file's end, so this notes that it went there. One thread.
struct StbSource {
  std::string_view rest;
  bool ran_out = false;

  static StbSource& of(void* self) { return *static_cast<StbSource*>(self); }
};

constexpr stbi_io_callbacks stb_callbacks{
    .read =
        [](void* self, char* to, int bytes) {
          auto& [rest, ran_out] = StbSource::of(self);
          ran_out |= rest.empty();
          const std::size_t copied = rest.copy(to, bytes);
          rest.remove_prefix(copied);
          return static_cast<int>(copied);
        },
    .skip =
        [](void* self, int bytes) {
          std::string_view& rest = StbSource::of(self).rest;
          rest.remove_prefix(std::min<std::size_t>(bytes, rest.size()));
        },
    .eof = [](void* self) { return static_cast<int>(StbSource::of(self).rest.empty()); }};

constexpr const char* stb_damage = "it is cut off, damaged, or compressed in an unusual way";

Header read_stb_header(std::string_view file) {
  StbSource source{file};
  int width = 0;
  int height = 0;
  if (stbi_info_from_callbacks(&stb_callbacks, &source, &width, &height, nullptr) == 0 || source.ran_out)
    throw InvalidInput(stb_damage);
  // A BMP whose rows run downwards has a negative height.
  return {{width, std::abs(std::max(height, -INT_MAX))}};
}

Tensor decode_stb(std::string_view file, pictures::Size size) {
  StbSource source{file};
  pictures::Size found;
  const std::shared_ptr<void> levels(
      stbi_load_from_callbacks(&stb_callbacks, &source, &found.width, &found.height, nullptr, 3), stbi_image_free);
  if (!levels || source.ran_out || found != size) throw InvalidInput(stb_damage);
  return {{levels.get(), DType::uint8, {size.height, size.width, 3}}, levels};
}

// stb_image would first make up every pixel that the header claims.
Tensor decode_bmp(std::string_view file, pictures::Size size) {
  constexpr std::size_t oldest_header = 12;
  const std::int64_t bits = bytes_of(file)[bytes_of(file)[14] == oldest_header ? 24 : 28];
  if (bits * size.width * size.height / 8 > std::ssize(file)) throw InvalidInput(stb_damage);
  return decode_stb(file, size);
}

}  // namespace

constinit const Codec bmp_codec{"BMP", [](std::string_view file) { return file.starts_with("BM"); }, read_stb_header,
                                decode_bmp};
constinit const Codec gif_codec{"GIF", [](std::string_view file) { return file.starts_with("GIF8"); }, read_stb_header,
                                decode_stb};

}  // namespace treadle::vision
