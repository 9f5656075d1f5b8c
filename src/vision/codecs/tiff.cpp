// TIFF, through the system's libtiff. It is opened at first use, as it brings many libraries, not all ours to ship.
// A file of several pages gives its first.
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"
#include "vision/codecs/optional_library.hpp"

namespace treadle::vision {
namespace {

static_assert(std::endian::native == std::endian::little, "libtiff's pixels are words, which we read as bytes");

#define TREADLE_TIFF(function) optional_function<decltype(function)>("libtiff.so.6", "libtiff6", #function)

/// One thread.
class TiffReader {
 public:
  /// `most_bytes` bounds each of libtiff's own allocations, as a tile may claim to be far larger than its picture.
  TiffReader(std::string_view file, std::int64_t most_bytes) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TREADLE_TIFF(TIFFOpenOptionsAlloc)(),
                                                                               TREADLE_TIFF(TIFFOpenOptionsFree));
    TREADLE_TIFF(TIFFOpenOptionsSetMaxSingleMemAlloc)(options.get(), most_bytes + (16 << 20));
    TREADLE_TIFF(TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), note_error, this);
    TREADLE_TIFF(TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), judge_warning, this);
    tiff_.reset(TREADLE_TIFF(TIFFClientOpenExt)(
        "picture", "r", this, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t self) -> toff_t { return of(self).file_.size(); }, nullptr, nullptr,
        options.get()));
    if (!tiff_) throw InvalidInput(error_.data());
  }

  [[nodiscard]] Header header() const {
    Header header;
    std::uint16_t orientation = 1;
    TREADLE_TIFF(TIFFGetField)(tiff_.get(), TIFFTAG_IMAGEWIDTH, &header.size.width);
    TREADLE_TIFF(TIFFGetField)(tiff_.get(), TIFFTAG_IMAGELENGTH, &header.size.height);
    TREADLE_TIFF(TIFFGetField)(tiff_.get(), TIFFTAG_ORIENTATION, &orientation);
    header.orientation = std::clamp<int>(orientation, 1, 8);
    return header;
  }

  [[nodiscard]] Tensor decode(pictures::Size size) {
    keep_alpha_apart();
    Tensor pixels(DType::uint8, {size.height, size.width, 4});
    // Asking for the file's own orientation leaves the pixels as they are stored.
    if (TREADLE_TIFF(TIFFReadRGBAImageOriented)(tiff_.get(), size.width, size.height,
                                                static_cast<std::uint32_t*>(pixels.data()), header().orientation,
                                                1) == 0 ||
        lacks_data_) {
      throw InvalidInput(error_.data());
    }
    return pixels;
  }

 private:
  static TiffReader& of(thandle_t self) { return *static_cast<TiffReader*>(self); }

  static int note_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format, va_list values) {
    std::ignore = std::vsnprintf(of(self).error_.data(), of(self).error_.size(), format, values);
    return 1;
  }

  // Of a JPEG strip that ends early, libtiff only passes on libjpeg's warning, and makes up the pixels.
  static int judge_warning(TIFF* tiff, void* self, const char* module, const char* format, va_list values) {
    if (module == nullptr || std::string_view(module) != "JPEGLib" || of(self).lacks_data_) return 1;
    note_error(tiff, self, module, format, values);
    const std::string_view warning = of(self).error_.data();
    of(self).lacks_data_ = warning.starts_with("Corrupt JPEG data") && !warning.contains("extraneous");
    return 1;
  }

  // libtiff multiplies the colours by their alpha, unless it is told that this has been done.
  void keep_alpha_apart() {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TREADLE_TIFF(TIFFGetField)(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count == 0 || kinds[0] != EXTRASAMPLE_UNASSALPHA) return;
    const std::vector<std::uint16_t> multiplied(count, EXTRASAMPLE_ASSOCALPHA);
    TREADLE_TIFF(TIFFSetField)(tiff_.get(), TIFFTAG_EXTRASAMPLES, count, multiplied.data());
  }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t bytes) {
    TiffReader& self = of(handle);
    if (self.position_ >= self.file_.size()) return 0;
    const std::size_t copied = self.file_.copy(static_cast<char*>(to), bytes, self.position_);
    self.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    TiffReader& self = of(handle);
    return self.position_ = offset + (from == SEEK_CUR ? self.position_ : from == SEEK_END ? self.file_.size() : 0);
  }

  std::string_view file_;
  toff_t position_ = 0;
  bool lacks_data_ = false;
  std::array<char, 256> error_{"it is cut off or damaged"};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TREADLE_TIFF(TIFFClose)};
};

bool is_tiff(std::string_view file) {
  using namespace std::string_view_literals;
  return std::ranges::contains(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}, file.substr(0, 4));
}

Header read_tiff_header(std::string_view file) { return TiffReader(file, std::ssize(file)).header(); }

Tensor decode_tiff(std::string_view file, pictures::Size size) {
  return TiffReader(file, std::ssize(file) + std::int64_t{8} * size.width * size.height).decode(size);
}

}  // namespace

constinit const Codec tiff_codec{"TIFF", is_tiff, read_tiff_header, decode_tiff};

}  // namespace treadle::vision
