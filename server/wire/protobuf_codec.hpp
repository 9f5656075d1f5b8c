// Inference over gRPC. Its messages are read in place, so that tensors are not copied on the way.
#pragma once

#include <string>
#include <string_view>

#include "inference/request.hpp"

namespace treadle::server {

/// Reads a ModelInferRequest. Throws a Failure.
void read_protobuf_request(std::string_view message, Request& request);

/// Appends a ModelInferResponse.
void write_protobuf_reply(const Reply& reply, std::string& out);
/// These append a ModelStreamInferResponse.
void write_streamed_reply(const Reply& reply, std::string& out);
void write_streamed_failure(std::string_view id, std::string_view message, std::string& out);

}  // namespace treadle::server
