// Between a caller's memory and the memory that lanes read and write. Safe from any thread.
#pragma once

#include "runtime/card/card.hpp"
#include "runtime/request.hpp"

namespace treadle::runtime {

/// A kernel that reads or writes host memory is the quickest way for a lone request, but stalls other lanes' kernels
/// while it does. So the busier a model is, the smaller the tensors that go by copy engine instead.
enum class Traffic { none, light, heavy };

/// Copies a host tensor into packed memory that a card will read. `with_help` spends other cores on it.
void copy_for_card(const TensorView& to, const TensorView& from, bool with_help);

[[nodiscard]] bool goes_by_copy_engine(std::size_t bytes, Traffic traffic) noexcept;

/// The block that holds a request's inputs from the host. A plain value.
struct PinnedInputs {
  device::Handle block;
  std::size_t bytes = 0;
};

/// Copies the order's inputs into staging memory, at the shapes that `request.inputs` has, and points those at it.
/// Host inputs go to pinned memory. Inputs on the card are copied there, on their own streams, unless they can be read
/// where they are.
[[nodiscard]] PinnedInputs stage_inputs(Card& card, const Order& order, Traffic traffic, Request& request);
/// If they are large enough, sends them to the card by copy engine, and points `request.inputs` there.
void upload_inputs(Card& card, const Signature& signature, const PinnedInputs& pinned, Traffic traffic,
                   Request& request);

/// Allocates `request.results`, with the types and shapes of `outputs`.
void stage_results(Card& card, std::vector<TensorView> outputs, Request& request);
/// If the results for the host are large enough, has lanes write them on the card, for a copy engine to fetch.
void divert_results(Card& card, Traffic traffic, Request& request);

/// Where a lane writes one of a request's results.
[[nodiscard]] void* result_address(const Request& request, std::size_t output) noexcept;

}  // namespace treadle::runtime
