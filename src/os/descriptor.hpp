#pragma once

#include <filesystem>
#include <utility>

namespace treadle::os {

/// Owns a file descriptor. A forked child does not keep it, or the other end would never see this process go.
/// Const use is safe from any thread.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes a system call's result. For -1, throws OutOfMemory or ModelError, naming `what` failed.
  Descriptor(int number, const char* what);
  Descriptor(Descriptor&& other) noexcept { *this = std::move(other); }
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  [[nodiscard]] int number() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }
  /// Lets forked children keep it too.
  void share_with_forks();

 private:
  int number_ = -1;
  /// The process that may close it; -1 for any.
  int generation_ = -1;
};

[[nodiscard]] Descriptor open_for_reading(const std::filesystem::path& path);
/// A path by which this user's other processes can open the file, whatever becomes of its name.
[[nodiscard]] std::filesystem::path path_for_others(const Descriptor& file);

/// Throws OutOfMemory or ModelError for `errno`.
[[noreturn]] void throw_system_error(const char* what);

}  // namespace treadle::os
