#pragma once

#include <memory>

#include "backend/engine.hpp"
#include "treadle/model.hpp"

namespace treadle::backend {

/// A user's function as an engine. What it returns is checked against the signature.
[[nodiscard]] std::unique_ptr<HostEngine> function_engine(BatchFunction function, Facts facts);

}  // namespace treadle::backend
