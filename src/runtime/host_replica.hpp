#pragma once

#include <memory>

#include "runtime/replica.hpp"

namespace treadle::runtime {

/// A replica on the CPU. A caller who finds a lane free runs its own request, on its own memory.
[[nodiscard]] std::unique_ptr<Replica> make_host_replica(std::unique_ptr<backend::HostEngine> engine,
                                                         const LoadOptions& options);

}  // namespace treadle::runtime
