#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/busy_clock.hpp"
#include "runtime/trace.hpp"

namespace treadle::runtime {

/// One model's running totals; see Stats. Safe from any thread.
struct Counters {
  std::atomic<std::uint64_t> accepted{0};
  std::atomic<std::uint64_t> ended{0};
  std::atomic<std::uint64_t> failures{0};
  std::atomic<std::uint64_t> rows{0};
  std::atomic<std::uint64_t> graph_hits{0};
  std::atomic<std::int64_t> queue_nanoseconds{0};
  std::atomic<std::int64_t> run_nanoseconds{0};
  BusyClock busy;
  std::array<std::atomic<std::uint64_t>, 9> batch_sizes{};

  /// These two are set by the load. `tracks` is null unless the model is traced.
  Time loaded;
  std::shared_ptr<trace::Tracks> tracks;
};

}  // namespace treadle::runtime
