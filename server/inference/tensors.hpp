// Between the tensors that clients send and receive, and those of the model. All faults throw a Failure.
#pragma once

#include <string>
#include <vector>

#include "inference/request.hpp"
#include "inference/shared_memory.hpp"
#include "models/served_model.hpp"

namespace treadle::server {

/// The bytes that a packed tensor of the input's shape takes, with elements of this size.
[[nodiscard]] std::size_t bytes_for(const RequestInput& input, std::size_t element_size);

/// Tries `likely` first, as names mostly come in the model's order.
[[nodiscard]] const Port& port_named(const std::vector<Port>& ports, const std::string& name, const char* role,
                                     const ServedModel& served, std::size_t likely = 0);

/// Checks the request's inputs, and gives them in the model's order, with any controls. Sets `rows` to its batch size.
[[nodiscard]] std::vector<TensorView> model_inputs(Request& request, const ServedModel& served,
                                                   const SharedMemory& shared_memory, std::int64_t& rows);

/// `shape` fits `from`. The result fits `to`, with the extents that vary in the same order.
[[nodiscard]] Shape reshaped(const Shape& shape, const Shape& from, Shape to);

/// Turns an output into BYTES, kept in `text`: for each row, "score:index[:label]" of its best classes.
void classify(ReplyOutput& output, const Port& port, bool batched, std::uint64_t classes, std::string& text);

}  // namespace treadle::server
