#pragma once

#include <memory>
#include <optional>

#include "runtime/completion.hpp"

namespace treadle::runtime {

/// When a request made now runs out of time.
[[nodiscard]] Time deadline_after(std::optional<std::chrono::nanoseconds> timeout);

/// Has a request that nobody is waiting on expire at `deadline`, unless it has ended by then. Safe from any thread.
void expire_at(Time deadline, const std::shared_ptr<Completion>& completion);

}  // namespace treadle::runtime
