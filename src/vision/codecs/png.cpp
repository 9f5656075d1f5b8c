// libpng. Its errors leave as exceptions, which unwind through its frames as its own longjmp would.
#include <png.h>

#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"

namespace treadle::vision {
namespace {

/// One thread.
class PngReader {
 public:
  explicit PngReader(std::string_view file) : rest_(file) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  pictures::Size read_size() {
    png_ = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* reason) { throw InvalidInput(reason); },
        [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep to, std::size_t bytes) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (bytes > rest.size()) throw InvalidInput("it is cut off");
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), bytes));
    });
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // These are compressed, and could take long to unpack for nothing.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, bytes_of("iCCP\0zTXt\0iTXt"), 3);
    png_read_info(png_, info_);
    return {static_cast<int>(png_get_image_width(png_, info_)), static_cast<int>(png_get_image_height(png_, info_))};
  }

  Tensor decode() {
    const pictures::Size size = read_size();
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Tensor pixels(DType::uint8, {size.height, size.width, png_get_channels(png_, info_)});
    std::vector<png_bytep> rows(size.height);
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row] = static_cast<png_bytep>(pixels.data()) + row * (pixels.bytes() / rows.size());
    png_read_image(png_, rows.data());
    return pixels;
  }

 private:
  std::string_view rest_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

// It may follow the pixels, where libpng would find it only by decoding them.
std::string_view exif_of_png(std::string_view file) {
  constexpr std::size_t framing = 12;
  for (std::size_t at = 8; at + framing <= file.size();) {
    const std::size_t length = png_get_uint_32(bytes_of(file) + at);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += length + framing;
  }
  return {};
}

bool is_png(std::string_view file) { return file.starts_with("\x89PNG"); }
Header read_png_header(std::string_view file) {
  return {PngReader(file).read_size(), exif_orientation(exif_of_png(file))};
}
Tensor decode_png(std::string_view file, pictures::Size /*size*/) { return PngReader(file).decode(); }

}  // namespace

constinit const Codec png_codec{"PNG", is_png, read_png_header, decode_png};

std::string encode_png(const Tensor& pixels) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels.shape()[1]),
                  .height = static_cast<png_uint_32>(pixels.shape()[0]),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t length = pixels.bytes() + pixels.bytes() / 4 + 2 * image.height + 1024;
  std::string file(length, '\0');
  if (png_image_write_to_memory(&image, file.data(), &length, 0, pixels.data(), 0, nullptr) == 0)
    throw InvalidInput(std::string("the PNG file cannot be written: ") + image.message);
  return file.substr(0, length);
}

}  // namespace treadle::vision
