#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "treadle/options.hpp"

namespace treadle::server {

/// What the command line said. Constant once the server runs.
struct Settings {
  std::vector<std::string> paths;
  std::vector<std::string> detectors;
  /// If any, the only models that are loaded at the start.
  std::vector<std::string> only;
  LoadOptions loading;
  double poll_seconds = 2;

  std::string name = "treadle";
  std::string host = "127.0.0.1";
  /// 0 takes any free port, and -1 none.
  int http_port = 8000;
  int grpc_port = 8001;
  int metrics_port = 8002;
  unsigned threads = 1;

  bool allow_model_control = false;
  bool allow_shared_memory = false;
  std::string tls_certificate;
  std::string tls_key;
  std::string token;

  std::size_t max_body = std::size_t{64} << 20;
  std::size_t max_buffered = std::size_t{1} << 30;
  std::size_t max_connections = 4096;
  std::size_t max_sequences = 10000;
  double client_seconds = 30;
  double idle_seconds = 600;
  double drain_seconds = 30;
};

/// Exits after `--help` or a mistake.
[[nodiscard]] Settings read_command_line(int count, char** arguments);

}  // namespace treadle::server
