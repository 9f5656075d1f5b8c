#include "os/json_array_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>
#include <tuple>

namespace treadle::os {

void extend_json_array(const std::filesystem::path& path, std::string_view items, std::size_t most_bytes) {
  // Unlike what other writers put, so that it also marks the file as ours.
  constexpr std::string_view ending = "\n ] \n";
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) throw std::system_error(errno, std::generic_category());
  // Unlocked by name, as a child forked meanwhile would keep the lock through its copy.
  const std::shared_ptr<void> closing(nullptr, [file](void*) {
    flock(file, LOCK_UN);
    close(file);
  });
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) continue;

  const off_t size = lseek(file, 0, SEEK_END);
  const off_t start = size == 0 ? 0 : size - std::ssize(ending);
  std::string found(ending.size(), '\0');
  if (size != 0 && (pread(file, found.data(), found.size(), start) < 0 || found != ending))
    throw std::runtime_error("it holds something else");
  const std::string text = std::string(size == 0 ? "[\n" : ",\n").append(items).append(ending);
  if (start + text.size() > most_bytes) throw std::runtime_error("it has reached its largest size");
  if (pwrite(file, text.data(), text.size(), start) == std::ssize(text)) return;
  std::ignore = ftruncate(file, size);
  if (size != 0) std::ignore = pwrite(file, ending.data(), ending.size(), start);
  throw std::runtime_error("there is no room for more");
}

}  // namespace treadle::os
