#include "os/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "treadle/errors.hpp"

namespace treadle::os {

SharedMemory::SharedMemory(std::size_t bytes)
    : file_(memfd_create("treadle", MFD_CLOEXEC | MFD_ALLOW_SEALING), "making shared memory") {
  // The system would grant any size, and end some process once it was filled.
  if (std::cmp_greater(bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)))
    throw OutOfMemory(fmt::format("the host has no room for {} bytes", bytes), bytes);
  if (ftruncate(file_.number(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file_.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_system_error("making shared memory");
  }
  map(file_);
}

SharedMemory::~SharedMemory() { munmap(data_, size_); }

void SharedMemory::map(const Descriptor& file) {
  const int seals = fcntl(file.number(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.number(), &status) != 0)
    throw ModelError("shared memory must be sealed against shrinking");
  size_ = static_cast<std::size_t>(status.st_size);
  void* start = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (start == MAP_FAILED) throw_system_error("mapping shared memory");
  madvise(start, size_, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(start);
}

}  // namespace treadle::os
