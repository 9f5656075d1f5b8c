#pragma once

#include "os/supervisor.hpp"
#include "worker/kinds.hpp"

namespace treadle::worker {

/// Serves clients until this process is ended. Called once, with what `os::supervise` returned.
[[noreturn]] void serve(os::Supervised supervised, PythonLoader python = {});

}  // namespace treadle::worker
