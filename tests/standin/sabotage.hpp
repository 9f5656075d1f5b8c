// Fails one call a round, each at a place that no earlier round has failed. A place is a call stack and how many times
// the round has been there. Every function is safe from any thread.
#pragma once

#include <string>

namespace treadle::standin {

enum class Trouble {
  /// A call to CUDA or TensorRT is refused, and the card goes on.
  refusal,
  /// The card faults just before a call.
  fault,
  /// The host has no room for a page or more.
  host_memory,
  /// A thread cannot be started.
  thread,
};

/// Forgets the places failed so far. Of the visits to each stack, the first `visits` will be failed, and with
/// `and_later` those whose number is a power of two.
void begin_sweep(Trouble trouble, unsigned visits, bool and_later);
void begin_round();
/// The call that the round has failed; empty if none.
[[nodiscard]] std::string victim();
/// Nothing more fails until the next round.
void end_round();

/// For the stand-ins: whether this call is the one to fail.
[[nodiscard]] bool strikes(Trouble trouble, const char* call);

/// Nothing fails on this thread, for a scope: the stand-ins' own work, and a test's checks.
class Spared {
 public:
  Spared() noexcept;
  Spared(const Spared&) = delete;
  Spared& operator=(const Spared&) = delete;
  ~Spared();
};

}  // namespace treadle::standin
