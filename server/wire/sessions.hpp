#pragma once

#include <memory>

#include "net/connection.hpp"
#include "server.hpp"

namespace treadle::server {

/// With `metrics`, it serves /metrics and nothing else; without, everything else.
[[nodiscard]] std::unique_ptr<Session> http_session(Server& server, Connection& connection, bool metrics);
[[nodiscard]] std::unique_ptr<Session> grpc_session(Server& server, Connection& connection);

/// Of a request's headers, in either protocol.
constexpr std::uint32_t largest_head = 16 << 10;

[[noreturn]] inline void refuse_crowded(const Settings& settings) {
  refuse(Code::overloaded, "the server has its limit of {} connections", settings.max_connections);
}

[[noreturn]] inline void refuse_large(std::size_t limit) {
  refuse(Code::too_large, "the request is larger than the limit of {} bytes", limit);
}

[[nodiscard]] inline Failure too_slow(const Settings& settings) {
  return {Code::too_slow, fmt::format("the request did not arrive within {} s", settings.client_seconds)};
}

}  // namespace treadle::server
