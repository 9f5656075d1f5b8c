#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace treadle {

/// Totals since the model was loaded, over all its devices. What `load` ran for itself is not counted.
struct Stats {
  /// Requests that ended, in any way. Each part of a split request counts as one.
  std::uint64_t requests = 0;
  /// Those that ended with an error, cancelled and late ones included.
  std::uint64_t failures = 0;
  /// Requests waiting or running now.
  std::uint64_t pending = 0;
  std::uint64_t batches = 0;
  /// Rows that those batches held.
  std::uint64_t rows = 0;
  /// How many held at most 1, 2, 4 and so on to 128 rows, and how many held more. Each counts once.
  std::array<std::uint64_t, 9> batch_sizes{};
  /// Batches that replayed a CUDA graph.
  std::uint64_t graph_hits = 0;
  /// Summed over requests, from arrival to the start of their batch.
  double queue_seconds = 0;
  /// Summed over batches.
  double run_seconds = 0;
  /// The time for which at least one batch was in flight, and its share of the time since the load.
  double busy_seconds = 0;
  double busy_share = 0;
  /// The mean number of lanes at work, while any was.
  double overlap = 0;
  /// The model's weights, contexts, arenas and I/O buffers.
  std::size_t card_bytes = 0;
  /// Pinned and card memory for requests on their way, shared by all models on the same cards.
  std::size_t staging_bytes = 0;
  /// Times that an isolated model's worker was replaced.
  std::uint64_t restarts = 0;
};

}  // namespace treadle
