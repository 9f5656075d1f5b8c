#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "worker/message.hpp"

namespace treadle::worker {

/// Messages going one way through shared memory, which starts as zeros. One writer and one reader at a time.
/// Whatever the other process puts here, neither touches anything outside it.
struct Ring {
  static constexpr std::size_t capacity = 4 * Message::most_bytes;

  /// False if there is no room.
  [[nodiscard]] bool write(std::string_view message);
  /// Takes all the messages that are there, for `next_in`. False if there is none. Both throw InvalidInput for damage.
  [[nodiscard]] bool read(std::string& messages);
  [[nodiscard]] static std::string_view next_in(std::string_view& messages);
  [[nodiscard]] bool is_empty() const noexcept { return written == taken; }

  alignas(64) std::atomic<std::uint64_t> written;
  /// The writer's last look at `taken`, which spares it a cache miss for each message.
  alignas(64) std::atomic<std::uint64_t> taken_seen;
  alignas(64) std::atomic<std::uint64_t> taken;
  /// Threads that are polling. With none, a writer rings the bell, unless it has `rung` unheard.
  alignas(64) std::atomic<std::uint32_t> listeners;
  std::atomic<std::uint32_t> rung;
  /// The writer has more, and wants a bell once there is room.
  std::atomic<std::uint32_t> crowded;
  alignas(64) std::array<char, capacity> bytes;
};

}  // namespace treadle::worker
