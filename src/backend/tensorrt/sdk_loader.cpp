#include "backend/tensorrt/sdk_loader.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <utility>

#include "backend/tensorrt/api.hpp"
#include "os/environment.hpp"
#include "treadle/errors.hpp"

static_assert(TREADLE_RTX || NV_TENSORRT_VERSION >= 100100, "Treadle needs TensorRT 10.1 or later");

namespace treadle::backend::trt {
namespace {

thread_local std::string reported;

void report(const char* message) noexcept {
  constexpr std::size_t enough = 2000;
  if (reported.size() < enough) reported.append(reported.empty() ? "" : "; ").append(message);
}

class Logger final : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) report(message);
  }
};

// Hands each error to the thread that caused it, also where another library's logger came first. Keeps none itself.
class Recorder final : public nvinfer1::IErrorRecorder {
  bool reportError(nvinfer1::ErrorCode /*code*/, ErrorDesc message) noexcept override {
    report(message);
    return false;
  }
  [[nodiscard]] std::int32_t getNbErrors() const noexcept override { return 0; }
  [[nodiscard]] nvinfer1::ErrorCode getErrorCode(std::int32_t /*index*/) const noexcept override { return {}; }
  [[nodiscard]] ErrorDesc getErrorDesc(std::int32_t /*index*/) const noexcept override { return ""; }
  [[nodiscard]] bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override {}
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }
};

os::SharedLibrary open_in(const std::string& folder, const std::string& stem) {
  return os::SharedLibrary(std::filesystem::path(folder) / fmt::format("lib{}.so.{}", stem, NV_TENSORRT_MAJOR));
}

// Virtual tables only grow within a major version, except that TensorRT-RTX shifted them at 1.5.
bool matches_headers(int version) {
  if (version / 10000 != NV_TENSORRT_MAJOR) return false;
  const int minor = version / 100 % 100;
  if (TREADLE_RTX) return minor >= NV_TENSORRT_MINOR && (minor >= 5) == (NV_TENSORRT_MINOR >= 5);
  return version >= 100100;
}

Sdk open_sdk_library() {
  const std::string folder = os::environment("TREADLE_TENSORRT_LIBS");
  Sdk sdk = [&] {
    try {
      return Sdk{open_in(folder, TREADLE_RTX ? "tensorrt_rtx" : "nvinfer"), folder};
    } catch (const ModelError& error) {
      throw ModelError(fmt::format(
          "TensorRT was not found ({}); install it, or set TREADLE_TENSORRT_LIBS to its folder", error.what()));
    }
  }();
  sdk.version = sdk.library.require<std::int32_t()>("getInferLibVersion")();
  if (!matches_headers(sdk.version)) {
    throw ModelError(
        fmt::format("this Treadle was built for TensorRT {}.{} and found {}.{}; build it again against that",
                    NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, sdk.version / 10000, sdk.version / 100 % 100));
  }
  if (TREADLE_RTX) return sdk;
  try {
    sdk.open_beside("nvinfer_plugin").require<bool(void*, const char*)>("initLibNvInferPlugins")(&sdk_logger(), "");
  } catch (const ModelError&) {
    return sdk;  // NVIDIA's plugins are a package of their own. A plan that needs one says so as it loads.
  }
  return sdk;
}

}  // namespace

const Sdk& Sdk::get() {
  static const Sdk* const sdk = new Sdk(open_sdk_library());
  return *sdk;
}

os::SharedLibrary Sdk::open_beside(const std::string& stem) const { return open_in(folder, stem); }

nvinfer1::ILogger& sdk_logger() {
  static auto* const logger = new Logger;
  return *logger;
}

nvinfer1::IErrorRecorder& sdk_recorder() {
  static auto* const recorder = new Recorder;
  return *recorder;
}

bool sdk_has_reported() noexcept { return !reported.empty(); }

void sdk_check(bool succeeded, const char* what) {
  const std::string message = std::exchange(reported, {});
  if (!succeeded) throw_refusal(what, message);
}

}  // namespace treadle::backend::trt
