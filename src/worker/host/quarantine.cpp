#include "worker/host/quarantine.hpp"

#include <utility>

#include "runtime/task_queue.hpp"

namespace treadle::worker {

void Quarantine::leave() {
  const std::scoped_lock lock(mutex_);
  if (--running_ > 0) return;
  suspect_is_running_ = false;
  if (is_strict_) go_on_later();
}

// With the lock held. Elsewhere, as this thread may be the dispatcher.
void Quarantine::go_on_later() {
  if (!std::exchange(is_starting_, true)) runtime::chores().post([this] { go_on(); });
}

void Quarantine::go_on() {
  std::unique_lock lock(mutex_);
  while (!suspect_is_running_ && (suspects_.empty() || running_ == 0)) {
    suspect_is_running_ = !suspects_.empty();
    auto& waiting = suspect_is_running_ ? suspects_ : others_;
    is_strict_ = !waiting.empty();
    if (!is_strict_) break;
    ++running_;
    {
      const std::function<void()> start = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      start();
    }
    lock.lock();
  }
  is_starting_ = false;
}

}  // namespace treadle::worker
