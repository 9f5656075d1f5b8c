#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

#include "base/failure.hpp"
#include "models/interface.hpp"
#include "treadle/model.hpp"

namespace treadle::server {

/// What became of one model's requests. Safe from any thread.
struct alignas(64) Tally {
  using Count = std::atomic<std::uint64_t>;
  /// Triton's reasons for a failure.
  static constexpr std::array reasons{"REJECTED", "CANCELED", "BACKEND", "OTHER"};
  /// The latency histogram's bounds, in microseconds.
  static constexpr std::array bounds{100,   250,    500,    1000,   2500,    5000,    10000,   25000,
                                     50000, 100000, 250000, 500000, 1000000, 2500000, 10000000};

  void succeeded(std::chrono::nanoseconds took, std::int64_t request_rows) {
    success_ns += took.count();
    rows += request_rows;
    ++latencies[std::ranges::lower_bound(bounds, (took.count() + 999) / 1000) - bounds.begin()];
    const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
    last_ms.store(std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count(),
                  std::memory_order_relaxed);
  }

  void failed(std::chrono::nanoseconds took, Code code) {
    failure_ns += took.count();
    const bool rejected = code == Code::overloaded || code == Code::unavailable;
    ++failures[rejected ? 0 : code == Code::cancelled ? 1 : code == Code::internal ? 2 : 3];
  }

  template <class Counts>
  [[nodiscard]] static std::uint64_t sum(const Counts& counts) {
    std::uint64_t total = 0;
    for (const Count& count : counts) total += count;
    return total;
  }

  Count success_ns{0};
  Count failure_ns{0};
  Count rows{0};
  Count last_ms{0};
  /// Of the last reply, from which to guess the next one's.
  Count reply_bytes{0};
  /// Successes, by the first bound that holds them.
  std::array<Count, bounds.size() + 1> latencies{};
  std::array<Count, reasons.size()> failures{};
};

/// One loaded version of a model. Each request holds on to it, so it outlives its replacement's arrival by as long as
/// they need. Safe from any thread.
struct ServedModel {
  mutable Tally tally;
  std::string name;
  std::string version;
  Model model;
  Interface face;
  /// Changes with the files that it came from.
  std::string stamp;

  /// Totals as of the last report. For the one thread that reports.
  mutable struct {
    std::uint64_t successes = 0;
    std::uint64_t batches = 0;
    double run_seconds = 0;
    double compute_seconds = 0;
  } reported;
};

using Served = std::shared_ptr<const ServedModel>;

}  // namespace treadle::server
