#pragma once

#include <functional>
#include <memory>

#include "runtime/request.hpp"

namespace treadle::runtime {

/// Submits an order in parts of at most `part_rows`, through `submit`, which waits for room as any caller does.
/// The completion returned has the parts' outputs joined, or the first error. `visit` keeps the model open meanwhile.
[[nodiscard]] std::shared_ptr<Completion> split(Order& order, const Batching& batching, std::int64_t part_rows,
                                                const Outputs::Specs& specs, const Admission::Ticket& visit,
                                                const std::function<std::shared_ptr<Completion>(Order)>& submit);

}  // namespace treadle::runtime
