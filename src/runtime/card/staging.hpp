// Between a caller's memory and the memory that lanes read and write. Safe from any thread.
#pragma once

#include "runtime/card/card.hpp"
#include "runtime/request.hpp"

namespace treadle::runtime {

/// Copies the order's inputs into staging memory, at the shapes that `request.inputs` has, and points those at it.
/// Host inputs go to pinned memory, from which a lane can read directly. With `upload`, large ones also set off for
/// the card at once. Inputs on the card are copied there, on their own streams.
void stage_inputs(Card& card, const Signature& signature, const Order& order, bool upload, Request& request);

/// Allocates `request.results`, with the types and shapes of `outputs`.
void stage_results(Card& card, std::vector<TensorView> outputs, Request& request);

}  // namespace treadle::runtime
