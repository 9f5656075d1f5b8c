#include "net/connection.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/text.hpp"

namespace treadle::server {
namespace {

bool would_block() { return errno == EAGAIN || errno == EINTR; }
int as_int(std::size_t size) { return static_cast<int>(std::min<std::size_t>(size, INT_MAX)); }

}  // namespace

Connection::Connection(Loop& loop, Descriptor socket, const Door& door, bool crowded)
    : loop_(loop), socket_(std::move(socket)), door_(door), crowded_(crowded), tls_(nullptr, SSL_free) {
  if (door.tls != nullptr) {
    tls_.reset(SSL_new(door.tls));
    if (!tls_ || SSL_set_fd(tls_.get(), socket_.get()) != 1) throw std::bad_alloc();
    SSL_set_accept_state(tls_.get());
  }
  session_ = door.make_session(*this);
  const auto on_event = [](struct ev_loop*, ev_io* watcher, int kinds) {
    static_cast<Connection*>(watcher->data)->handle(kinds);
  };
  ev_io_init(&readable_, on_event, socket_.get(), EV_READ);
  ev_io_init(&writable_, on_event, socket_.get(), EV_WRITE);
  readable_.data = writable_.data = this;
  ev_io_start(loop_.events(), &readable_);
}

Connection::~Connection() {
  ev_io_stop(loop_.events(), &readable_);
  ev_io_stop(loop_.events(), &writable_);
}

void Connection::handle(int kinds) {
  try {
    if ((kinds & EV_WRITE) != 0) {
      if (std::exchange(tls_must_write_, false)) kinds |= EV_READ;
      flush();
      if (phase_ == Phase::open && !has_unsent()) session_->sent();
    }
    if ((kinds & EV_READ) != 0) phase_ == Phase::open ? receive() : linger();
  } catch (const std::exception& error) {
    log(std::string("closing a connection: ") + error.what());
    phase_ = Phase::dead;
  }
  if (phase_ == Phase::dead) loop_.drop(*this);
}

void Connection::receive() {
  // A few reads at most, so that one fast client cannot keep the thread.
  for (int reads = 1; phase_ == Phase::open; ++reads) {
    const std::span<char> room = session_->room();
    if (room.empty()) return ev_io_stop(loop_.events(), &readable_);
    const long count = read(room);
    if (count == ended) return kill();
    session_->received(count);
    const bool decrypted = tls_ && SSL_pending(tls_.get()) > 0;
    const bool likely_more = count > 0 && (tls_ || static_cast<std::size_t>(count) == room.size());
    if (!decrypted && (!likely_more || reads >= 16)) return;
  }
}

// Closing with input unread would reset the connection, and the client could lose the last reply.
void Connection::linger() {
  char unwanted[64 << 10];
  const long count = ::recv(socket_.get(), unwanted, sizeof unwanted, 0);
  if (count > 0 || (count < 0 && would_block())) return;
  phase_ == Phase::finishing ? ev_io_stop(loop_.events(), &readable_) : kill();
}

void Connection::flush() {
  if (phase_ >= Phase::lingering) return;
  if (!ev_is_active(&writable_)) moved_ = loop_.now();
  while (written_ < output_.size()) {
    const long count = write(std::span(output_).subspan(written_));
    if (count == ended) return kill();
    if (count == 0) {
      unsent_.set(output_.size());
      return watch_writable(true);
    }
    written_ += count;
    moved_ = loop_.now();
  }
  constexpr std::size_t most_kept = std::size_t{256} << 10;
  output_.clear();
  if (output_.capacity() > most_kept) output_.shrink_to_fit();
  written_ = 0;
  unsent_.set(0);
  watch_writable(tls_must_write_);
  if (phase_ == Phase::finishing) {
    if (tls_) SSL_shutdown(tls_.get());
    ::shutdown(socket_.get(), SHUT_WR);
    phase_ = Phase::lingering;
    resume();
  }
}

void Connection::resume() {
  if (ev_is_active(&readable_)) return;
  ev_io_start(loop_.events(), &readable_);
  ev_feed_event(loop_.events(), &readable_, EV_READ);
}

void Connection::finish() {
  if (phase_ != Phase::open) return;
  phase_ = Phase::finishing;
  flush();
}

void Connection::tick() {
  constexpr double linger_seconds = 1;
  const double still = loop_.now() - moved_;
  if (phase_ == Phase::lingering ? still > linger_seconds : has_unsent() && still > door_.stall_seconds) kill();
  if (phase_ == Phase::open) session_->tick();
}

long Connection::read(std::span<char> room) {
  if (tls_) {
    ERR_clear_error();
    const int result = SSL_read(tls_.get(), room.data(), as_int(room.size()));
    if (result <= 0 && SSL_want_write(tls_.get())) watch_writable(tls_must_write_ = true);
    return tls_outcome(result);
  }
  const long count = ::recv(socket_.get(), room.data(), room.size(), 0);
  if (count > 0) return count;
  return count < 0 && would_block() ? 0 : ended;
}

long Connection::write(std::span<const char> bytes) {
  if (tls_) {
    ERR_clear_error();
    return tls_outcome(SSL_write(tls_.get(), bytes.data(), as_int(bytes.size())));
  }
  const long count = ::send(socket_.get(), bytes.data(), bytes.size(), 0);
  if (count >= 0) return count;
  return would_block() ? 0 : ended;
}

long Connection::tls_outcome(int result) {
  if (result > 0) return result;
  const int error = SSL_get_error(tls_.get(), result);
  return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? 0 : ended;
}

void Connection::watch_writable(bool wanted) { (wanted ? ev_io_start : ev_io_stop)(loop_.events(), &writable_); }

void Connection::kill() {
  phase_ = Phase::dead;
  ev_feed_event(loop_.events(), &readable_, EV_CUSTOM);
}

}  // namespace treadle::server
