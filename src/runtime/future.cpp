#include "treadle/future.hpp"

#include <fmt/format.h>

#include <cstdio>

#include "runtime/completion.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/task_queue.hpp"

namespace treadle {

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
  runtime::callbacks().start();
  if (!runtime::ServingScope::is_active()) runtime::callbacks().wait_for_room(most_waiting);
  completion_->on_end([self = *this, callback = std::move(callback)]() mutable {
    runtime::callbacks().post([self = std::move(self), callback = std::move(callback)] {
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
