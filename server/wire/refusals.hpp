// The limits and refusals that both protocols share.
#pragma once

#include <cstdint>
#include <string_view>

#include "admin/operations.hpp"

namespace treadle::server {

/// Of a request's headers.
constexpr std::uint32_t largest_head = 16 << 10;

/// For these two, `operation` is null for inference.
[[nodiscard]] std::size_t largest_body(const Settings& settings, const Operation* operation);
/// Throws a Failure for a connection past the limit, or a missing token.
void require_access(const Settings& settings, const Operation* operation, bool crowded, std::string_view authorization);

[[noreturn]] void refuse_large(std::size_t limit);
[[nodiscard]] Failure too_slow(const Settings& settings);

}  // namespace treadle::server
