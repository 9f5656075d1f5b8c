#include "os/files.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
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
  struct stat file{};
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

}  // namespace treadle::os
