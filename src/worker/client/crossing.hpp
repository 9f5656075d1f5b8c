// Tensors on their way between a caller's memory and the memory shared with a worker. Safe from any thread.
#pragma once

#include <span>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::worker {

/// Who reads what is copied, which decides the quickest way to write it.
enum class Reader { host, idle_card, busy_card };

/// Copies inputs, from the host or a card, into shared memory.
void copy_in(std::span<const TensorView> shared, std::span<const TensorView> given, Reader reader);
/// Copies results out of shared memory, for the caller to own.
[[nodiscard]] std::vector<Tensor> copy_out(std::vector<Tensor> shared, Place place);

}  // namespace treadle::worker
