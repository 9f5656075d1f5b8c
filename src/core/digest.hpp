#pragma once

#include <string>
#include <string_view>

namespace treadle {

/// A 128-bit hash, as 32 hex digits.
[[nodiscard]] std::string digest(std::string_view bytes);

}  // namespace treadle
