#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/card/allowance.hpp"
#include "runtime/card/rehearsal.hpp"

namespace treadle::runtime {

/// Captures graphs for the shapes of one load, or of one warm-up. One thread, which has been lent the lanes.
class GraphCapture {
 public:
  /// With `all_lanes`, the smallest size gets every lane whether that pays or not, and whatever the allowance.
  GraphCapture(const CardModel& model, const Allowance& allowance, bool all_lanes)
      : model_(model),
        allowance_(allowance),
        all_lanes_(all_lanes),
        share_contexts_(model.engine.compiles_for_each_shape()) {}

  /// Captures one shape on as many lanes as pay and are allowed, making lanes as needed, and checks the graphs.
  /// Throws ModelError, with the reason, where the model cannot be captured or its graphs answer wrongly.
  [[nodiscard]] std::unique_ptr<Graphs> capture(const Preparation& preparation, CardLanes& lanes);

 private:
  class Attempt;

  CardModel model_;
  const Allowance& allowance_;
  bool all_lanes_;
  bool share_contexts_;
  /// By lane, where contexts are shared. The graphs own them.
  std::vector<std::weak_ptr<backend::Context>> contexts_;
  /// The shapes captured with those contexts so far, which each later capture might disturb.
  std::vector<std::pair<Graphs*, Rehearsal>> earlier_;
};

}  // namespace treadle::runtime
