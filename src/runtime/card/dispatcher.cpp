#include "runtime/card/dispatcher.hpp"

#include <algorithm>
#include <thread>

#include "os/process.hpp"
#include "runtime/lifetime.hpp"

namespace treadle::runtime {

using namespace std::chrono_literals;

void Dispatcher::add(Client& client) {
  const auto lock = lock_for_change();
  if (!started_) os::start_thread("treadle-card", [this] { serve(); }).detach();
  started_ = true;
  clients_.push_back(&client);
}

void Dispatcher::remove(Client& client) {
  const auto lock = lock_for_change();
  std::erase(clients_, &client);
}

std::unique_lock<std::mutex> Dispatcher::lock_for_change() {
  ++changes_waiting_;
  std::unique_lock lock(mutex_);
  --changes_waiting_;
  return lock;
}

void Dispatcher::serve() {
  // A caller in a loop is back within this, and would otherwise pay for waking us.
  constexpr Duration linger = 300us;
  // Past this, the work is so long that a nap's delay is small beside it.
  constexpr Duration longest_spin = 4ms;
  const ServingScope serving;
  Time last_progress = Clock::now();
  Time last_check = last_progress;
  while (true) {
    const Time now = Clock::now();
    const Activity activity = poll_all(now);
    if (activity == Activity::progressed) {
      last_progress = last_check = now;
    } else if (activity == Activity::idle && now - last_progress > linger) {
      called_.clear();
      if (poll_all(now) == Activity::idle) called_.wait();
      last_progress = last_check = Clock::now();
    } else if (now - last_check > 1ms) {
      when_stalled_();
      last_check = now;
    } else if (now - last_progress > longest_spin) {
      called_.clear();
      called_.wait_for(50us);
    } else {
      os::relax();
    }
  }
}

Dispatcher::Activity Dispatcher::poll_all(Time now) {
  while (changes_waiting_ > 0) std::this_thread::yield();
  const std::scoped_lock lock(mutex_);
  Activity most = Activity::idle;
  for (Client* client : clients_) most = std::max(most, client->poll(now));
  return most;
}

}  // namespace treadle::runtime
