#include "net/listener.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace treadle::server {
namespace {

void turn_on(int socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket, level, option, &on, sizeof on);
}

Descriptor listen_on(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0) {
    refuse(Code::invalid, "cannot listen on {}: {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  turn_on(socket.get(), SOL_SOCKET, SO_REUSEADDR);
  // Accepted sockets inherit these two.
  turn_on(socket.get(), SOL_SOCKET, SO_KEEPALIVE);
  turn_on(socket.get(), IPPROTO_TCP, TCP_NODELAY);
  if (::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    const std::string cause = std::generic_category().message(errno);
    refuse(Code::invalid, "cannot listen on port {} of {}: {}", port, host, cause);
  }
  return socket;
}

int choose_protocol(SSL* /*tls*/, const unsigned char** chosen, unsigned char* length, const unsigned char* offered,
                    unsigned offered_length, void* protocol) {
  const auto& ours = *static_cast<const std::string*>(protocol);
  const int outcome =
      SSL_select_next_proto(const_cast<unsigned char**>(chosen), length,
                            reinterpret_cast<const unsigned char*>(ours.data()), ours.size(), offered, offered_length);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

void set_up_tls(SSL_CTX* tls, const Settings& settings, std::string& protocol) {
  if (tls == nullptr || SSL_CTX_use_certificate_chain_file(tls, settings.tls_certificate.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(tls, settings.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls) != 1) {
    char cause[256];
    ERR_error_string_n(ERR_get_error(), cause, sizeof cause);
    refuse(Code::invalid, "cannot use {} and {} for TLS: {}", settings.tls_certificate, settings.tls_key, cause);
  }
  SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
  SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_alpn_select_cb(tls, choose_protocol, &protocol);
}

}  // namespace

std::size_t connections_of(std::span<const Loop> loops) {
  std::size_t count = 0;
  for (const Loop& loop : loops) count += loop.load;
  return count;
}

Listener::Listener(const Settings& settings, int port, std::string_view protocol, Loop& home, std::span<Loop> loops,
                   decltype(Door::make_session) make_session)
    : settings_(settings),
      home_(home),
      loops_(loops),
      protocol_(static_cast<char>(protocol.size()) + std::string(protocol)),
      tls_(nullptr, SSL_CTX_free),
      door_{.make_session = std::move(make_session), .stall_seconds = settings.client_seconds},
      socket_(listen_on(settings.host, port)) {
  if (!settings.tls_certificate.empty()) {
    tls_.reset(door_.tls = SSL_CTX_new(TLS_server_method()));
    set_up_tls(door_.tls, settings, protocol_);
  }
  const auto on_event = [](struct ev_loop*, ev_io* watcher, int) {
    static_cast<Listener*>(watcher->data)->accept_all();
  };
  ev_io_init(&readable_, on_event, socket_.get(), EV_READ);
  readable_.data = this;
  ev_io_start(home_.events(), &readable_);
}

std::string Listener::address() const {
  sockaddr_in6 address{};  // The port lies where it does in IPv4's.
  socklen_t length = sizeof address;
  ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &length);
  const std::string host = address.sin6_family == AF_INET6 ? '[' + settings_.host + ']' : settings_.host;
  return host + ':' + std::to_string(ntohs(address.sin6_port));
}

void Listener::close() {
  if (!ev_is_active(&readable_)) return;
  accept_all();
  ev_io_stop(home_.events(), &readable_);
  ::shutdown(socket_.get(), SHUT_RDWR);
}

void Listener::accept_all() {
  // So many past the limit are told why they are refused; any more are closed unanswered.
  constexpr std::size_t most_crowded = 256;
  for (;;) {
    const auto socket =
        std::make_shared<Descriptor>(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket->get() < 0) {
      // With no descriptor to accept into, the port stays readable.
      if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      return;
    }
    const std::size_t open = connections_of(loops_);
    if (open >= settings_.max_connections + most_crowded) continue;
    Loop& loop = *std::ranges::min_element(loops_, {}, [](const Loop& each) { return each.load.load(); });
    ++loop.load;
    loop.post([this, &loop, socket, crowded = open >= settings_.max_connections] {
      try {
        loop.adopt(std::make_unique<Connection>(loop, std::move(*socket), door_, crowded));
      } catch (const std::exception& error) {
        --loop.load;
        log(std::string("cannot take a connection: ") + error.what());
      }
    });
  }
}

}  // namespace treadle::server
