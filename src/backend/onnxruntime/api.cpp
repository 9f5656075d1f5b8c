#include "backend/onnxruntime/api.hpp"

#include <fmt/format.h>

#include <mutex>

#include "os/environment.hpp"
#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::ort {
namespace {

constexpr std::uint32_t api_version = 16;

struct Entry {
  void* const* (*table)(std::uint32_t version);
  const char* (*version)();
};

std::mutex suggestion_mutex;
std::string& suggestion() {
  static auto* const path = new std::string("libonnxruntime.so.1");
  return *path;
}

const Entry& open_library() {
  std::string path = os::environment("TREADLE_ONNXRUNTIME");
  if (path.empty()) {
    const std::scoped_lock lock(suggestion_mutex);
    path = suggestion();
  }
  try {
    return *os::SharedLibrary(path).require<const Entry*()>("OrtGetApiBase")();
  } catch (const ModelError& error) {
    throw ModelError(fmt::format(
        "ONNX Runtime was not found ({}); run `pip install onnxruntime`, or set TREADLE_ONNXRUNTIME to its library",
        error.what()));
  }
}

Api open_api() {
  // Its telemetry keeps a thread, which a forked child waits for at exit, for ever.
  os::set_environment_default("ORT_DISABLE_TELEMETRY", "1");
  const Entry& entry = open_library();
  Api api{.version = entry.version()};
  void* const* table = entry.table(api_version);
  if (table == nullptr) throw ModelError(fmt::format("ONNX Runtime {} is too old; install 1.16 or later", api.version));
#define TREADLE_FIND(name, slot, ...) api.name = reinterpret_cast<decltype(api.name)>(table[slot]);
  TREADLE_ORT_CALLS(TREADLE_FIND)
#undef TREADLE_FIND
  constexpr int log_errors = 3;
  api.environment = api.fetch<Object>(api.CreateEnv, log_errors, "treadle");
  api.allocator = api.fetch<Object>(api.GetAllocatorWithDefaultOptions);
  api.host_memory = api.fetch<Object>(api.CreateCpuMemoryInfo, 0, 0);
  return api;
}

}  // namespace

const Api& Api::get() {
  static const Api* const api = new Api(open_api());
  return *api;
}

void Api::check(Status status) const {
  if (status == nullptr) return;
  const Owned owner(status, ReleaseStatus);
  const std::string message = GetErrorMessage(status);
  constexpr std::string_view no_room = "Failed to allocate memory for requested buffer of size ";
  if (const auto at = message.find(no_room); at != std::string::npos) {
    throw OutOfMemory(message, std::strtoull(message.c_str() + at + no_room.size(), nullptr, 10));
  }
  if (message.contains("bad_alloc") || message.contains("pthread_create failed"))
    throw OutOfMemory("ONNX Runtime: " + message, 0);
  throw ModelError("ONNX Runtime: " + message);
}

std::string Api::take(char* text) const {
  std::string copy = text;
  check(AllocatorFree(allocator, text));
  return copy;
}

void suggest_library(std::string path) {
  const std::scoped_lock lock(suggestion_mutex);
  suggestion() = std::move(path);
}

}  // namespace treadle::backend::ort
