// The few calls that we make are the same in nvJPEG 12 and 13, so they are declared here, and building needs no header.
#include "device/cuda/nvjpeg.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <vector>

#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {
namespace {

struct NvjpegImage {
  std::array<void*, 4> planes;
  std::array<std::size_t, 4> pitches;
};

// Each version from the system, or from where pip puts it beside our package.
std::vector<std::string> nvjpeg_paths() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&nvjpeg_paths), &self);
  const std::string pip = std::filesystem::path(self.dli_fname).parent_path() / "../nvidia";
  return {pip + "/cu13/lib/libnvjpeg.so.13", "libnvjpeg.so.13", pip + "/nvjpeg/lib/libnvjpeg.so.12", "libnvjpeg.so.12"};
}

/// Only the hardware is used: nvJPEG's other back ends take as much of the CPU as libjpeg-turbo does.
/// It writes the pixels without waiting for the stream's earlier work, so their memory must be idle already.
class Nvjpeg final : public JpegDecoder {
 public:
  Nvjpeg(Device& device, const os::SharedLibrary& library)
      : device_(device),
        inspect_(library.require<int(void*, const char*, std::size_t, int*, int*, int*, int*)>("nvjpegGetImageInfo")),
        initialise_(library.require<int(void*, void*, int, int, int)>("nvjpegDecodeBatchedInitialize")),
        decode_(library.require<int(void*, void*, const char* const*, const std::size_t*, NvjpegImage*, void*)>(
            "nvjpegDecodeBatched")) {
    constexpr int hardware = 3;  // NVJPEG_BACKEND_HARDWARE
    // NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION. With it, the pixels are within one level of libjpeg-turbo's.
    constexpr unsigned interpolate_chroma = 1 << 5;
    const Handle current = device.make_current();
    unsigned cores = 0;
    int status = library.require<int(int, void*, void*, unsigned, void**)>("nvjpegCreateEx")(
        hardware, nullptr, nullptr, interpolate_chroma, &handle_);
    if (status == 0)
      status =
          library.require<int(void*, unsigned*, unsigned*)>("nvjpegGetHardwareDecoderInfo")(handle_, &engines_, &cores);
    if (status == 0) status = library.require<int(void*, void**)>("nvjpegJpegStateCreate")(handle_, &state_);
    engines_ *= cores;
    if (status != 0 || engines_ == 0)
      throw ModelError(fmt::format("nvJPEG finds no JPEG hardware on this card (status {})", status));
  }

  [[nodiscard]] unsigned engines() const noexcept override { return engines_; }

  bool decode(std::span<const JpegJob> jobs, void* stream) override {
    constexpr int interleaved_rgb = 5;  // NVJPEG_OUTPUT_RGBI
    std::vector<const char*> files;
    std::vector<std::size_t> lengths;
    std::vector<NvjpegImage> images;
    for (const JpegJob& job : jobs) {
      if (!agrees_on_size(job)) return false;
      files.push_back(job.file.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): its length goes too
      lengths.push_back(job.file.size());
      images.push_back({{job.pixels}, {3 * static_cast<std::size_t>(job.width)}});
    }
    const Handle current = device_.make_current();
    // Initialising takes no time to speak of, and also clears a batch that failed.
    return initialise_(handle_, state_, static_cast<int>(jobs.size()), 1, interleaved_rgb) == 0 &&
           decode_(handle_, state_, files.data(), lengths.data(), images.data(), stream) == 0;
  }

 private:
  // It writes as many pixels as it finds in the header, whatever room there is.
  [[nodiscard]] bool agrees_on_size(const JpegJob& job) const {
    int components = 0;
    int subsampling = 0;
    std::array<int, 4> widths{};
    std::array<int, 4> heights{};
    return inspect_(handle_, &job.file.front(), job.file.size(), &components, &subsampling, widths.data(),
                    heights.data()) == 0 &&
           widths[0] == job.width && heights[0] == job.height;
  }

  Device& device_;
  int (*inspect_)(void*, const char*, std::size_t, int*, int*, int*, int*);
  int (*initialise_)(void*, void*, int, int, int);
  int (*decode_)(void*, void*, const char* const*, const std::size_t*, NvjpegImage*, void*);
  /// Never destroyed, as a card's decoders last as long as the process.
  void* handle_ = nullptr;
  void* state_ = nullptr;
  unsigned engines_ = 0;
};

}  // namespace

std::unique_ptr<JpegDecoder> open_nvjpeg(Device& device) {
  std::string reason = "nvJPEG is not installed (pip install nvidia-nvjpeg)";
  for (const std::string& path : nvjpeg_paths()) {
    bool is_installed = false;
    try {
      const os::SharedLibrary library(path);
      is_installed = true;
      return std::make_unique<Nvjpeg>(device, library);
    } catch (const ModelError& error) {
      // One that is too new for the driver fails too, and an older one may not.
      if (is_installed) reason = error.what();
    }
  }
  throw ModelError(reason);
}

}  // namespace treadle::device
