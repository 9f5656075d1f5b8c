#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/descriptor.hpp"
#include "base/unsent.hpp"
#include "net/loop.hpp"

struct ssl_st;
struct ssl_ctx_st;

namespace treadle::server {

/// A protocol's side of one connection. Destroyed when that closes. For its loop's thread.
class Session {
 public:
  virtual ~Session() = default;

  /// Where the next bytes should go. Empty stops reading until `Connection::resume`.
  virtual std::span<char> room() = 0;
  /// Follows each `room` that was not empty, with 0 if nothing came.
  virtual void received(std::size_t bytes) = 0;
  /// Output that had to wait has all gone.
  virtual void sent() = 0;
  /// A few times a second.
  virtual void tick() = 0;
};

/// What is the same for all connections to one port.
struct Door {
  std::function<std::unique_ptr<Session>(Connection&)> make_session;
  /// Null for plain TCP.
  ssl_ctx_st* tls = nullptr;
  /// How long a client may leave output untaken.
  double stall_seconds = 0;
};

/// A client's socket, with or without TLS. It is destroyed only from its own event, never inside a call from its
/// session. For its loop's thread.
class Connection {
 public:
  /// A `crowded` connection is past the limit, and is there only to be told so.
  Connection(Loop& loop, Descriptor socket, const Door& door, bool crowded);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  [[nodiscard]] Loop& loop() const noexcept { return loop_; }
  [[nodiscard]] bool crowded() const noexcept { return crowded_; }

  /// Append to this, then `flush`.
  [[nodiscard]] std::string& output() noexcept { return output_; }
  [[nodiscard]] bool has_unsent() const noexcept { return !output_.empty(); }
  void flush();
  void resume();
  /// Closes once the output has gone. The session hears no more.
  void finish();
  void tick();

 private:
  enum class Phase { open, finishing, lingering, dead };
  /// What `read` and `write` return when the connection has ended; 0 means "not now".
  static constexpr long ended = -1;

  void handle(int kinds);
  void receive();
  void linger();
  long read(std::span<char> room);
  long write(std::span<const char> bytes);
  long tls_outcome(int result);
  void watch_writable(bool wanted);
  void kill();

  Loop& loop_;
  Descriptor socket_;
  const Door& door_;
  bool crowded_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  ev_io readable_{};
  ev_io writable_{};
  Phase phase_ = Phase::open;
  bool tls_must_write_ = false;
  std::string output_;
  std::size_t written_ = 0;
  Unsent unsent_;
  /// When output last moved, or began to wait.
  double moved_ = 0;
  std::unique_ptr<Session> session_;
};

}  // namespace treadle::server
