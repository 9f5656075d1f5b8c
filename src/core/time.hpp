#pragma once

#include <algorithm>
#include <chrono>

namespace treadle {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time never = Time::max();

/// For a condition variable. Some builds of libstdc++ wait by the wall clock, on which `never` overflows into the past.
[[nodiscard]] inline Time within_reach(Time until) { return std::min(until, Clock::now() + std::chrono::years(100)); }

[[nodiscard]] inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

[[nodiscard]] inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace treadle
