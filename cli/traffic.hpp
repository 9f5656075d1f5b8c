// Sends requests, and times their answers. Each function starts its own threads, and throws the first error that any
// request meets.
#pragma once

#include <cstddef>
#include <functional>

#include "treadle/future.hpp"

namespace treadle::cli {

struct Measurement {
  /// Answers a second.
  double rate = 0;
  double median_ms = 0;
  double p99_ms = 0;
  /// Requests that found the queue full, or had not been taken 0.1 s after the last was due.
  std::size_t dropped = 0;
};

/// Each caller sends its next request as soon as it has an answer.
[[nodiscard]] Measurement closed_loop(const std::function<void()>& call, int callers, double seconds);

/// Requests arrive at random, `rate` a second, however far behind the answers are. Latency is counted from when each
/// was due. `submit` throws Overloaded where it has no room.
[[nodiscard]] Measurement open_loop(const std::function<Future()>& submit, double rate, double seconds);
/// The same arrivals, which take turns at a call that blocks.
[[nodiscard]] Measurement open_loop_in_turn(const std::function<void()>& call, double rate, double seconds);

}  // namespace treadle::cli
