#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace treadle::server {

/// Bytes of a request on their way in. The memory comes from, and goes back to, the thread's own stock, so that it is
/// mapped and in the cache. For one thread.
class Buffer {
 public:
  /// This much can be read past the end, as the JSON parser needs.
  static constexpr std::size_t padding = 64;
  /// Up to this size, a buffer does not count towards the limit.
  static constexpr std::size_t small = std::size_t{64} << 10;

  /// Sets the most that all buffers may hold together.
  static void limit_total(std::size_t bytes);

  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { clear(); }

  [[nodiscard]] std::string_view view() const noexcept { return {block_.data() + begin_, end_ - begin_}; }
  [[nodiscard]] std::size_t size() const noexcept { return end_ - begin_; }
  [[nodiscard]] bool empty() const noexcept { return end_ == begin_; }

  /// Makes room for `total` bytes, those held included. Throws a Failure past the limit.
  void reserve(std::size_t total);
  /// Reserves a step of the way to `total`, so that a length that is only claimed takes little memory.
  void reserve_towards(std::size_t total);
  /// What is reserved and not yet filled.
  [[nodiscard]] std::span<char> room() const noexcept { return {block_.data() + end_, reserved_ - end_}; }
  void filled(std::size_t bytes) noexcept { end_ += bytes; }
  void append(std::string_view bytes);
  /// Drops bytes from the front, and gives the memory back if that leaves none.
  void consume(std::size_t bytes) noexcept;
  void clear() noexcept;
  /// Frees what a reused block has beyond the reserved part, which the limit does not count. For one that is kept long.
  void trim() noexcept;

 private:
  std::span<char> block_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t reserved_ = 0;
};

}  // namespace treadle::server
