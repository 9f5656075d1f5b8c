// What Treadle needs to know of its process and threads. Every function is safe from any thread.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

namespace treadle::os {

/// The cores that this process may run on.
[[nodiscard]] int cores();

[[nodiscard]] int process_number() noexcept;

/// Changes in a forked child, so that what was inherited can tell.
[[nodiscard]] int fork_generation() noexcept;

/// One turn of a busy wait.
void relax() noexcept;

/// A named thread that takes no asynchronous signals, which stay with the program's own threads.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);
inline constexpr const char* no_more_threads = "the process may start no more threads";

/// A value of which each process has its own, made at first use. A forked child gets a new one, as the old one's
/// threads are gone and its locks may be held. Safe from any thread.
template <class T>
class PerProcess {
 public:
  constexpr PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (find() != nullptr) delete current_.load();
  }

  /// `make` must have no side effects, as two threads may both call it.
  template <class Make>
  T& get(const Make& make) {
    Instance* seen = current_.load(std::memory_order_acquire);
    if (seen != nullptr && seen->generation == fork_generation()) return seen->value;
    std::unique_ptr<Instance> fresh(new Instance{seen, fork_generation(), make()});
    return current_.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value : seen->value;
  }

  /// Null if this process has not made its own.
  [[nodiscard]] T* find() const noexcept {
    Instance* seen = current_.load(std::memory_order_acquire);
    return seen != nullptr && seen->generation == fork_generation() ? &seen->value : nullptr;
  }

 private:
  struct Instance {
    Instance* inherited;
    int generation;
    T value;
  };
  std::atomic<Instance*> current_{nullptr};
};

/// This process's one `T`. It is never destroyed, so that it stays usable during exit.
template <class T>
T& per_process() {
  static constinit union Kept {
    constexpr Kept() : value() {}
    ~Kept() {}  // NOLINT(modernize-use-equals-default): that would be deleted
    PerProcess<T> value;
  } kept;
  return kept.value.get([] { return T(); });
}

}  // namespace treadle::os
