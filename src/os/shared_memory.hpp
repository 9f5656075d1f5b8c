#pragma once

#include <cstddef>

#include "os/descriptor.hpp"

namespace treadle::os {

/// Nameless memory that another process can map, which goes with its last user and cannot shrink under any of them.
/// A forked child does not get it. Const use is safe from any thread.
class SharedMemory {
 public:
  /// New, and zero. Throws OutOfMemory.
  explicit SharedMemory(std::size_t bytes);
  /// Another process's. Throws ModelError if it could shrink, as reading it might then end this one.
  explicit SharedMemory(const Descriptor& file) { map(file); }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// To hand over, where it was made here.
  [[nodiscard]] const Descriptor& file() const noexcept { return file_; }

 private:
  void map(const Descriptor& file);

  Descriptor file_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace treadle::os
