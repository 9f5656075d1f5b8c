// What a client and its worker say to each other. Tensors lie in the client's shared memory, and messages cite them.
// Whatever reads a message checks all of it, and throws InvalidInput. Every function is safe from any thread.
#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::worker {

enum class Kind : std::uint8_t {
  // Calls, each with a block: its inputs, room for its results, and its progress.
  // Each ends with `done` or `released`.
  open,
  example,
  run,
  step,
  warm_up,
  report,
  close,
  // The client's other messages.
  cancel,
  more_room,
  end_sequence,
  forget_slab,
  // The worker's.
  hello,
  progress,
  warning,
  /// This suspect is about to run with nothing beside it.
  trying,
  /// The results need a block of `bytes`.
  wants_room,
  /// The slab that a call cites did not arrive.
  wants_slab,
  done,
  failed,
  /// Nothing will touch the block again. Follows `failed`, as the card may not have finished with it then.
  released,
};

/// Bytes of one of the client's slabs.
struct Extent {
  std::uint64_t slab = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct Header {
  Kind kind = Kind::hello;
  /// Not 0 for a call that may have ended a worker.
  std::uint8_t suspect = 0;
  /// The class of a failure.
  std::uint16_t error = 0;
  std::int32_t priority = 0;
  std::uint64_t call = 0;
  std::uint64_t model = 0;
  std::uint64_t sequence = 0;
  /// How many steps of its sequence came before this one, since the last reset.
  std::uint64_t step = 0;
  /// More than 1 for a bundle.
  std::uint64_t callers = 1;
  /// On the steady clock, which all processes share.
  std::int64_t deadline = 0;
  Extent block;
};

/// A plain value.
struct Message {
  static constexpr std::size_t most_bytes = 128 << 10;

  [[nodiscard]] static Message parse(std::string_view bytes);
  /// Replaces the contents of `bytes`.
  void write_to(std::string& bytes) const;

  Header header;
  /// Types and shapes only.
  std::vector<TensorView> tensors;
  std::string text;
};

/// The end of a call's block, which holds a `runtime::Progress`.
inline constexpr std::size_t progress_bytes = 256;

/// Points `tensors` into the start of `block`, and returns the rest of it.
std::span<std::byte> place_in(std::span<std::byte> block, std::span<TensorView> tensors);

[[nodiscard]] Message failure_of(std::uint64_t call, const std::exception_ptr& error);
[[nodiscard]] std::exception_ptr error_in(const Message& failure);

}  // namespace treadle::worker
