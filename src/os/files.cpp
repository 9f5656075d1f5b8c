#include "os/files.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>
#include <system_error>

#include "treadle/errors.hpp"

namespace treadle::os {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (error) throw ModelError("cannot read the file: " + error.message());
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size))) {
    throw ModelError("cannot read the file: " + std::generic_category().message(errno));
  }
  return bytes;
}

std::string stamp_of(const std::filesystem::path& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return "";
  return fmt::format("{} {} {} {}.{}", file.st_dev, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec);
}

void replace_file(const fs::path& path, std::initializer_list<std::string_view> pieces) {
  fs::create_directories(path.parent_path());
  const fs::path draft = path.string() + ".draft" + std::to_string(std::random_device()());
  std::ofstream out(draft, std::ios::binary);
  for (const std::string_view piece : pieces) out << piece;
  out.close();
  if (!out) {
    const std::error_code reason(errno, std::generic_category());
    fs::remove(draft);
    throw fs::filesystem_error("cannot write", path, reason);
  }
  fs::rename(draft, path);
}

namespace {
thread_local const std::map<std::string, std::string>* overrides = nullptr;
}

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
  return fs::exists("/dev/nvidiactl", unreadable) || fs::exists("/usr/lib/wsl/lib/libcuda.so.1", unreadable) ||
         fs::exists("/dev/nvgpu", unreadable);
}

fs::path user_cache_folder() {
  if (auto cache = environment("XDG_CACHE_HOME"); !cache.empty()) return cache;
  if (const auto home = environment("HOME"); !home.empty()) return fs::path(home) / ".cache";
  return {};
}

}  // namespace treadle::os
