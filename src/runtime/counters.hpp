#pragma once

#include <atomic>
#include <cstdint>

namespace treadle::runtime {

/// One model's running totals; see Stats. Safe from any thread.
struct Counters {
  std::atomic<std::uint64_t> accepted{0};
  std::atomic<std::uint64_t> ended{0};
  std::atomic<std::uint64_t> failures{0};
  std::atomic<std::uint64_t> batches{0};
  std::atomic<std::uint64_t> rows{0};
  std::atomic<std::uint64_t> graph_hits{0};
  std::atomic<std::int64_t> queue_nanoseconds{0};
  std::atomic<std::int64_t> run_nanoseconds{0};
};

}  // namespace treadle::runtime
