#pragma once

#include <memory>
#include <vector>

#include "runtime/card/allowance.hpp"
#include "runtime/card/rehearsal.hpp"

namespace treadle::runtime {

/// Captures graphs for one shape after another, on the same contexts where a back end allows that.
/// One thread at a time, which has been lent the lanes.
class GraphCapture {
 public:
  /// With `all_lanes`, the smallest size gets every lane whether that pays or not, and whatever the allowance.
  GraphCapture(const CardModel& model, const Allowance& allowance, bool all_lanes)
      : model_(model),
        allowance_(allowance),
        all_lanes_(all_lanes),
        way_(model.engine.compiles_for_each_shape() ? Way::shared : Way::apart) {}

  /// Captures one shape on as many lanes as pay and are allowed, making lanes as needed, and checks the graphs.
  /// Throws ModelError, with the reason, where the model cannot be captured or its graphs answer wrongly.
  [[nodiscard]] std::unique_ptr<Graphs> capture(const Preparation& preparation, CardLanes& lanes);
  /// Whether later shapes should go on sharing its contexts, which costs host memory, and a check of every graph so
  /// far.
  [[nodiscard]] bool is_worth_keeping() const;

 private:
  class Attempt;
  /// How graphs get their contexts, from the best way down. Specialised kernels may round too differently from a plain
  /// run's, and graphs that share a context may disturb each other.
  enum class Way { shared, shared_and_general, apart };
  struct Captured {
    Graphs* graphs;
    Samples samples;
    const Batching* batching;
  };

  [[nodiscard]] bool shares_contexts() const noexcept { return way_ != Way::apart; }
  [[nodiscard]] std::unique_ptr<Graphs> try_each_way(const Preparation& preparation, CardLanes& lanes,
                                                     std::size_t most_bytes);
  /// Withdraws and frees the graphs that no longer answer rightly, or that could not be checked.
  void recheck_earlier(CardLanes& lanes);

  CardModel model_;
  const Allowance& allowance_;
  bool all_lanes_;
  Way way_;
  /// By lane, where contexts are shared. The graphs own them.
  std::vector<std::weak_ptr<backend::Context>> contexts_;
  /// The shapes captured with those contexts so far, which each later capture might disturb.
  std::vector<Captured> earlier_;
};

}  // namespace treadle::runtime
