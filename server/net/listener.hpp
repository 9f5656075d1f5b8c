#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/settings.hpp"
#include "net/connection.hpp"

namespace treadle::server {

/// One port. It accepts on `home`, for whose thread it is, and gives each connection to the least loaded of `loops`.
class Listener {
 public:
  /// `protocol` is what TLS agrees on: "h2" or "http/1.1".
  Listener(const Settings& settings, int port, std::string_view protocol, Loop& home, std::span<Loop> loops,
           decltype(Door::make_session) make_session);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { close(); }

  /// As "host:port".
  [[nodiscard]] std::string address() const;
  /// Takes those that are already waiting, and refuses any more.
  void close();

 private:
  void accept_all();

  const Settings& settings_;
  Loop& home_;
  std::span<Loop> loops_;
  /// In ALPN's format.
  std::string protocol_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> tls_;
  Door door_;
  Descriptor socket_;
  ev_io readable_{};
};

[[nodiscard]] std::size_t connections_of(std::span<const Loop> loops);

}  // namespace treadle::server
