#pragma once

#include <cstddef>

#include "treadle/tensor.hpp"

namespace treadle {

/// Copies between host views of one shape and type, in any layouts.
void copy_on_host(const TensorView& to, const TensorView& from);

/// A memcpy that leaves the caches alone, for bytes that the card reads next: it would have to fetch them from there.
void copy_past_cache(void* to, const void* from, std::size_t bytes) noexcept;

}  // namespace treadle
