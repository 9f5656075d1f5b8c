// Everything but inference: health, metadata, statistics, the repository, shared memory and metrics.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server.hpp"

namespace treadle::server {

struct Operation;

struct AdminRequest {
  const Operation* operation = nullptr;
  bool grpc = false;
  /// From an HTTP request's path.
  std::string name;
  std::string version;
  /// JSON, or protobuf.
  std::string body;
};

struct AdminReply {
  Code code = Code::ok;
  /// JSON or protobuf; or, for a failure, its message.
  std::string body;
};

/// `route` has * for the name, and no version. Both throw a Failure if there is no such operation.
[[nodiscard]] const Operation& http_operation(std::string_view method, std::string_view route);
[[nodiscard]] const Operation& grpc_operation(std::string_view path);

/// Probes need no token, and are answered past the limit on connections.
[[nodiscard]] bool is_probe(const Operation& operation);

/// Calls `done` later, on `loop`'s thread, unless `asker` has gone by then.
void administer(Server& server, Loop& loop, AdminRequest request, std::weak_ptr<void> asker,
                std::function<void(AdminReply)> done);

}  // namespace treadle::server
