#pragma once

#include <memory>
#include <vector>

#include "runtime/card/graph_lanes.hpp"

namespace treadle::runtime {

/// Captures graphs for one shape on as many of `lanes` as pay, or on all if `all_lanes`, making lanes as needed. Each
/// graph is then checked on input that it was not captured with, while all its lanes are going.
/// Throws ModelError, with the reason, where the model cannot be captured or its graphs answer wrongly.
[[nodiscard]] std::unique_ptr<Graphs> capture_graphs(const CardModel& model, const Preparation& preparation,
                                                     std::vector<std::unique_ptr<CardLane>>& lanes, bool all_lanes);

}  // namespace treadle::runtime
