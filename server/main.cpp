#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <list>

#include "base/buffer.hpp"
#include "base/text.hpp"
#include "net/listener.hpp"
#include "server.hpp"
#include "wire/sessions.hpp"

namespace treadle::server {
namespace {

// The other threads are never joined: one may be minutes from the end of a load. Workers end when the server does.
[[noreturn]] void leave(int status) { std::_Exit(status); }

void allow_many_sockets() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

// The process: its ports, its threads, and its end. For the main thread.
class Program {
 public:
  explicit Program(Settings settings) : server_(std::move(settings)), loops_(server_.settings.threads) {}

  [[noreturn]] void run() {
    const Settings& settings = server_.settings;
    listen("HTTP", settings.http_port, "http/1.1", [this](Connection& to) { return http_session(server_, to, false); });
    listen("gRPC", settings.grpc_port, "h2", [this](Connection& to) { return grpc_session(server_, to); });
    listen("metrics", settings.metrics_port, "http/1.1",
           [this](Connection& to) { return http_session(server_, to, true); });
    for (const int signal : {SIGTERM, SIGINT}) home_.on_signal(signal, [this] { drain(); });

    server_.loader.post([this] { load_first_models(); });
    server_.reporter.every(0.5, [this] { server_.sequences.expire(); });
    start_threads();
    home_.run();
  }

 private:
  void listen(const char* what, int port, std::string_view protocol, decltype(Door::make_session) make_session) {
    if (port < 0) return;
    const Listener& listener =
        listeners_.emplace_back(server_.settings, port, protocol, home_, loops_, std::move(make_session));
    log(fmt::format("{} on {}", what, listener.address()));
  }

  // Unwinding would destroy what those already started are using.
  void start_threads() try {
    server_.loader.start("treadle-load");
    server_.reporter.start("treadle-report");
    for (Loop& loop : loops_) loop.start("treadle-io");
  } catch (const std::system_error& error) {
    log(fmt::format("cannot start a thread: {}", error.what()));
    leave(1);
  }

  void load_first_models() {
    try {
      server_.repository.load_all();
    } catch (const std::exception& error) {
      log(error.what());
      leave(1);
    }
    log("ready");
    if (const double seconds = server_.settings.poll_seconds; seconds > 0) {
      server_.loader.every(seconds, [this] { server_.repository.poll(); });
    }
  }

  void drain() {
    if (server_.draining.exchange(true)) {
      log("stopping at once, as asked twice");
      leave(1);
    }
    log("finishing the requests under way");
    for (Listener& listener : listeners_) listener.close();
    home_.every(0.02, [this, limit = seconds_now() + server_.settings.drain_seconds] {
      const std::size_t open = connections_of(loops_);
      if (open > 0 && seconds_now() < limit) return;
      if (open > 0) log(fmt::format("stopping with {} connections still open", open));
      leave(0);
    });
  }

  Server server_;
  Loop home_;
  std::vector<Loop> loops_;
  std::list<Listener> listeners_;
};

}  // namespace
}  // namespace treadle::server

int main(int count, char** arguments) {
  using namespace treadle::server;
  try {
    Settings settings = read_command_line(count, arguments);
    std::signal(SIGPIPE, SIG_IGN);
    allow_many_sockets();
    Buffer::limit_total(settings.max_buffered);
    Program(std::move(settings)).run();
  } catch (const std::exception& error) {
    treadle::server::log(error.what());
    return 1;
  }
}
