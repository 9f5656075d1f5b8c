#include "os/environment.hpp"

#include <cstdlib>

namespace treadle::os {
namespace {

thread_local const std::map<std::string, std::string>* overrides = nullptr;

}  // namespace

void override_environment(const std::map<std::string, std::string>* values) noexcept { overrides = values; }

std::string environment(const char* name) {
  if (overrides != nullptr && overrides->contains(name)) return overrides->at(name);
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): see set_environment_default
  return value == nullptr ? "" : value;
}

void set_environment_default(const char* name, const char* value) {
  setenv(name, value, 0);  // NOLINT(concurrency-mt-unsafe)
}

bool has_nvidia_card() {
  std::error_code unreadable;
  return std::filesystem::exists("/dev/nvidiactl", unreadable) ||
         std::filesystem::exists("/usr/lib/wsl/lib/libcuda.so.1", unreadable) ||
         std::filesystem::exists("/dev/nvgpu", unreadable);
}

std::filesystem::path user_cache_folder() {
  if (auto cache = environment("XDG_CACHE_HOME"); !cache.empty()) return cache;
  if (const auto home = environment("HOME"); !home.empty()) return std::filesystem::path(home) / ".cache";
  return {};
}

}  // namespace treadle::os
