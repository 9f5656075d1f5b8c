#pragma once

#include <map>
#include <optional>
#include <vector>

#include "bare_engine.hpp"
#include "runtime/model_state.hpp"

namespace treadle::cli {

/// An engine's best rate over batch sizes and streams, with nothing to copy. Rates are in requests a second.
struct Ceiling {
  double rate = 0;
  /// How many a batch held at that rate, and on how many streams.
  double requests = 0;
  int streams = 0;
  /// The smallest batch's rate by number of streams, which shows whether they overlap.
  std::map<int, double> unbatched;
};

/// Tries the batch sizes that `model`, which may be closed, has shown to be safe. Each try takes `seconds`.
[[nodiscard]] std::optional<Ceiling> find_ceiling(BareEngine& engine, const runtime::ModelState& model,
                                                  const std::vector<Tensor>& request, double seconds);

}  // namespace treadle::cli
