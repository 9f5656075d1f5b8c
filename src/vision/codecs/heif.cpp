// HEIC and AVIF, through the system's libheif. It is opened at first use, as its video codecs are not ours to ship.
#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"
#include "vision/codecs/optional_library.hpp"

namespace treadle::vision {
namespace {

struct HeifStatus {
  int code;
  int detail;
  const char* message;

  void check() const {
    if (code != 0) throw InvalidInput(message);
  }
};

template <class Result = HeifStatus, class... Arguments>
Result call_heif(const char* function, Arguments... arguments) {
  return optional_function<Result(Arguments...)>("libheif.so.1", "libheif1", function)(arguments...);
}

void* new_heif_context() {
  [[maybe_unused]] static const HeifStatus plugins_loaded = call_heif<HeifStatus, void*>("heif_init", nullptr);
  return call_heif<void*>("heif_context_alloc");
}

std::shared_ptr<void> own_heif(void* object, const char* release) {
  return {object, [release](void* done) { call_heif<void>(release, done); }};
}

/// A file's main picture, which libheif turns upright itself. One thread.
class HeifReader {
 public:
  explicit HeifReader(std::string_view file) : context_(own_heif(new_heif_context(), "heif_context_free")) {
    call_heif("heif_context_read_from_memory_without_copy", context_.get(), file.data(), file.size(), none).check();
    void* handle = nullptr;
    call_heif("heif_context_get_primary_image_handle", context_.get(), &handle).check();
    handle_ = own_heif(handle, "heif_image_handle_release");
  }

  [[nodiscard]] Header header() const {
    return {{call_heif<int>("heif_image_handle_get_width", handle_.get()),
             call_heif<int>("heif_image_handle_get_height", handle_.get())}};
  }

  [[nodiscard]] Tensor decode(pictures::Size size) const {
    constexpr int rgb = 1;
    constexpr int interleaved = 10;
    void* image = nullptr;
    call_heif("heif_decode_image", handle_.get(), &image, rgb, interleaved, none).check();
    const std::shared_ptr<void> owner = own_heif(image, "heif_image_release");
    int pitch = 0;
    const auto* levels = call_heif<const void*>("heif_image_get_plane_readonly", image, interleaved, &pitch);
    if (levels == nullptr || call_heif<int>("heif_image_get_width", image, interleaved) < size.width ||
        call_heif<int>("heif_image_get_height", image, interleaved) < size.height) {
      throw InvalidInput("it is smaller than its header says");
    }
    return Tensor::copy_of({levels, DType::uint8, {size.height, size.width, 3}, {pitch, 3, 1}});
  }

 private:
  static constexpr const void* none = nullptr;

  std::shared_ptr<void> context_;
  std::shared_ptr<void> handle_;
};

bool is_heif(std::string_view file) {
  const std::string_view brands = file.substr(0, 64);
  const auto has = [&](const char* brand) { return brands.contains(brand); };
  return brands.find("ftyp") == 4 && (has("mif1") || has("heic") || has("heix") || has("avif"));
}

Header read_heif_header(std::string_view file) { return HeifReader(file).header(); }
Tensor decode_heif(std::string_view file, pictures::Size size) { return HeifReader(file).decode(size); }

}  // namespace

constinit const Codec heif_codec{"HEIC or AVIF", is_heif, read_heif_header, decode_heif};

}  // namespace treadle::vision
