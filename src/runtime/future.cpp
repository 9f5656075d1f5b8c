#include "treadle/future.hpp"

#include <fmt/format.h>

#include <cstdio>

#include "os/process.hpp"
#include "runtime/completion.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/task_queue.hpp"

namespace treadle {
namespace {

/// The results of the callbacks that are waiting their turn.
struct HeldByCallbacks {
  std::atomic<std::size_t> bytes{0};
};

}  // namespace

Outputs Future::get() const {
  return runtime::quiet_at_exit([&]() -> Outputs {
    completion_->await(never, nullptr, false);
    return completion_->outputs();
  });
}

bool Future::wait_for(std::chrono::nanoseconds limit) const { return completion_->wait_for(limit); }

bool Future::ready() const { return completion_->has_ended(); }

bool Future::cancel() const { return completion_->cancel(); }

void Future::when_ready(std::function<void()> signal) const { completion_->on_end(std::move(signal)); }

void Future::then(std::function<void(const Future&)> callback) const {
  constexpr std::size_t most_waiting = 4096;
  constexpr std::size_t most_bytes = std::size_t{1} << 30;
  runtime::callbacks().start();
  auto& held = os::per_process<HeldByCallbacks>().bytes;
  if (!runtime::ServingScope::is_active()) runtime::callbacks().wait_for_room(held > most_bytes ? 0 : most_waiting);
  completion_->on_end([self = *this, callback = std::move(callback), &held]() mutable {
    const std::size_t bytes = self.completion_->result_bytes();
    held += bytes;
    runtime::callbacks().post([self = std::move(self), callback = std::move(callback), &held, bytes] {
      held -= bytes;
      try {
        callback(self);
      } catch (const std::exception& error) {
        // There is no caller to give it to.
        if (!runtime::is_exiting()) fmt::print(stderr, "treadle: a callback threw: {}\n", error.what());
      }
    });
  });
}

}  // namespace treadle
