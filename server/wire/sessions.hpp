#pragma once

#include <memory>

#include "net/connection.hpp"
#include "server.hpp"

namespace treadle::server {

/// With `metrics`, it serves /metrics and nothing else; without, everything else.
[[nodiscard]] std::unique_ptr<Session> http_session(Server& server, Connection& connection, bool metrics);
[[nodiscard]] std::unique_ptr<Session> grpc_session(Server& server, Connection& connection);

}  // namespace treadle::server
