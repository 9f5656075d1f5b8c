#include "worker/host/quarantine.hpp"

#include <utility>

#include "runtime/task_queue.hpp"

namespace treadle::worker {

void Quarantine::leave() {
  const std::scoped_lock lock(mutex_);
  if (--running_ > 0) return;
  suspect_is_running_ = false;
  go_on_later();
}

void Quarantine::count_load(int change) {
  const std::scoped_lock lock(mutex_);
  loads_ += change;
  go_on_later();
}

void Quarantine::look_again() { count_load(0); }

// This and the next two need the lock.
void Quarantine::hold(Role role, std::function<void()> start) {
  if (role == Role::suspect && !is_strict_) first_suspected_ = Clock::now();
  (role == Role::suspect ? suspects_ : role == Role::ordered ? ordered_ : free_).push_back(std::move(start));
  is_strict_ = true;
  go_on_later();
}

Quarantine::Waiting* Quarantine::next_to_start() {
  constexpr Duration patience_with_loads = std::chrono::seconds(30);
  if (suspect_is_running_) return nullptr;
  if (suspects_.empty() && !ordered_.empty()) return &ordered_;
  if (!suspects_.empty() && (loads_ == 0 || Clock::now() - first_suspected_ > patience_with_loads))
    return running_ == 0 ? &suspects_ : nullptr;
  return free_.empty() ? nullptr : &free_;
}

// Elsewhere, as this thread may be the dispatcher.
void Quarantine::go_on_later() {
  if (is_strict_ && !std::exchange(is_starting_, true)) runtime::chores().post([this] { go_on(); });
}

void Quarantine::go_on() {
  std::unique_lock lock(mutex_);
  while (Waiting* waiting = next_to_start()) {
    suspect_is_running_ = waiting == &suspects_;
    ++running_;
    {
      const std::function<void()> start = std::move(waiting->front());
      waiting->pop_front();
      lock.unlock();
      start();
    }
    lock.lock();
  }
  is_strict_ = suspect_is_running_ || !suspects_.empty();
  is_starting_ = false;
}

}  // namespace treadle::worker
