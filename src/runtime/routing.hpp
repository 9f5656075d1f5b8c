#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/replica.hpp"

namespace treadle::runtime {

/// What the trials allow. Constant once published, and then safe from any thread.
struct Tactics {
  /// Set where rows are independent, so that a batch may be shared, filled up or split.
  std::optional<Batching> batching;
  /// Whether sharing a batch pays.
  bool merge = false;
  /// The largest batch at the trial's shape, and the bytes of one of its rows.
  std::int64_t most_rows = 1;
  std::size_t row_bytes = 0;
  /// Real requests may yet show that batching is safe.
  bool undecided = false;
  /// Why there is no batching.
  std::string reason;
  std::optional<Padding> padding;
  /// Why a shape could not be prepared, if one could not.
  std::string trouble;
  /// The values of the switches that `batching` has been shown to hold for.
  std::vector<std::string> switches;
};

/// What a graph is fixed to: shapes but for the batch axis, and the values of shape tensors.
[[nodiscard]] std::string shape_key(const Signature& signature, std::span<const TensorView> inputs,
                                    const Batching* batching);

/// Checks an order's shapes, and fills in what shape `request` runs at and which others may share its batch.
/// Returns 0, or the most rows that a part may have if the order must be split. Throws InvalidInput.
[[nodiscard]] std::int64_t route(const Tactics& tactics, const Replica& replica, const Order& order, Request& request);

}  // namespace treadle::runtime
