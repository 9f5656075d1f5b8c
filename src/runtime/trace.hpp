// The timeline that $TREADLE_TRACE asks for, as a file that Perfetto opens and as NVTX ranges.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/time.hpp"

namespace treadle::runtime::trace {

/// One model's part of the trace. Safe from any thread.
class Tracks;

/// Whether a model loaded now is traced.
[[nodiscard]] bool is_on();
/// Null unless it is. Throws InvalidInput where the file cannot take a trace.
[[nodiscard]] std::shared_ptr<Tracks> open(const std::string& model);
/// Writes all that was recorded. It is also written every 100 ms, and at exit.
void flush();

/// In nanoseconds on the card's own clock; zeros where the card gave none.
struct CardTimes {
  std::uint64_t began = 0;
  std::uint64_t ended = 0;
};

/// One batch on one lane. A plain value.
struct Run {
  /// The card's ordinal, or -1 on the host.
  int card = -1;
  int lane = 0;
  bool replayed = false;
  std::int64_t rows = 0;
  /// As the host saw them. `started` is later than `launched` where it was queued behind another batch.
  Time launched;
  Time started;
  Time ended;
  CardTimes on_card;
  std::uint64_t nvtx_range = 0;
};

void begin(const Tracks& tracks, Run& run);
void end(const std::shared_ptr<Tracks>& tracks, const Run& run);

/// One request's steps, which are recorded when its last owner lets go. One thread at a time.
class Journey {
 public:
  Journey(std::shared_ptr<Tracks> tracks, Time arrived);
  Journey(const Journey&) = delete;
  Journey& operator=(const Journey&) = delete;
  ~Journey();

  /// When its inputs were where lanes read them, and when its batch started and ended.
  Time queued = never;
  Time started = never;
  Time ended = never;

 private:
  std::shared_ptr<Tracks> tracks_;
  Time arrived_;
  std::uint64_t nvtx_range_;
};

}  // namespace treadle::runtime::trace
