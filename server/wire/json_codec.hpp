// Inference over HTTP: JSON, with any binary tensors after it.
#pragma once

#include <string>
#include <string_view>

#include "inference/request.hpp"

namespace treadle::server {

/// `body` lies in a Buffer, and its first `json_size` bytes are JSON. Throws a Failure.
void read_json_request(std::string_view body, std::size_t json_size, Request& request);

/// Appends the JSON, which the data of each output that `is_binary` is to follow.
void write_json_reply(const Reply& reply, std::string& out);
[[nodiscard]] inline bool is_binary(const ReplyOutput& output) { return output.binary && output.shared.region.empty(); }

/// Appends a detector's reply as a list, with an object for each thing found.
void write_detections(const Reply& reply, std::string& out);

}  // namespace treadle::server
