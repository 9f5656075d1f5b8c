// What Treadle needs to know of its process and threads. Every function is safe from any thread.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

namespace treadle::os {

/// The cores that this process may run on.
[[nodiscard]] int cores();

/// Changes in a forked child, so that what was inherited can tell.
[[nodiscard]] int fork_generation() noexcept;

/// One turn of a busy wait.
void relax() noexcept;

/// A named thread that takes no asynchronous signals, which stay with the program's own threads.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

/// This process's one `T`, made at first use. A forked child gets a new one, as the old one's threads are gone and its
/// locks may be held. It is never destroyed, so that it stays usable during exit. `T()` must have no side effects.
template <class T>
T& per_process() {
  struct Instance {
    Instance* inherited = nullptr;
    int generation = fork_generation();
    T value;
  };
  static std::atomic<Instance*> current{nullptr};
  Instance* seen = current.load(std::memory_order_acquire);
  if (seen != nullptr && seen->generation == fork_generation()) return seen->value;
  auto fresh = std::make_unique<Instance>();
  fresh->inherited = seen;
  return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value : seen->value;
}

}  // namespace treadle::os
