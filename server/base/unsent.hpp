#pragma once

#include <atomic>
#include <cstddef>

namespace treadle::server {

/// Counts bytes that are kept for a client, towards the process's total. Each is for one thread.
class Unsent {
 public:
  Unsent() = default;
  Unsent(const Unsent&) = delete;
  Unsent& operator=(const Unsent&) = delete;
  ~Unsent() { set(0); }

  void set(std::size_t bytes) noexcept {
    if (bytes != bytes_) all.fetch_add(bytes - bytes_, std::memory_order_relaxed);
    bytes_ = bytes;
  }

  /// Safe from any thread.
  [[nodiscard]] static std::size_t total() noexcept { return all.load(std::memory_order_relaxed); }

 private:
  static inline std::atomic<std::size_t> all{0};
  std::size_t bytes_ = 0;
};

}  // namespace treadle::server
