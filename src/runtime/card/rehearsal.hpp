#pragma once

#include <memory>
#include <vector>

#include "runtime/card/graph_lanes.hpp"
#include "runtime/tuning/samples.hpp"

namespace treadle::runtime {

using CardLanes = std::vector<std::unique_ptr<CardLane>>;

/// Runs one shape's graphs on samples, to time and to check them. One thread, which has been lent the lanes.
class Rehearsal {
 public:
  /// The samples must outlive it.
  Rehearsal(const CardModel& model, const Samples& samples, const Batching* batching);

  /// A full batch of requests. Each `shift` fills it in another order.
  [[nodiscard]] schedule::Jobs make_batch(std::int64_t rows, std::size_t shift, bool results_on_card) const;
  /// How long a batch of `rows` takes with the first `count` lanes going.
  [[nodiscard]] double time(const Graphs& graphs, CardLanes& lanes, std::int64_t rows, int count) const;
  /// Whether every graph gives the answers of a plain run, on input that it was not captured with, while all the lanes
  /// of its size are going.
  [[nodiscard]] bool answers_rightly(const Graphs& graphs, CardLanes& lanes) const;

 private:
  /// Runs each lane's batch `rounds` times, all lanes at once, and returns the time of a round.
  double replay(const std::vector<CardLane::Recording>& recordings, CardLanes& lanes,
                const std::vector<schedule::Jobs>& batches, int rounds) const;
  void poll_until_ended(const CardLane& lane, std::uint32_t batch) const;

  Card& card_;
  const Samples& samples_;
  const Batching* batching_;
  std::vector<std::unique_ptr<Request>> staged_;
};

}  // namespace treadle::runtime
