#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "os/supervisor.hpp"
#include "worker/host/hosted.hpp"
#include "worker/host/quarantine.hpp"
#include "worker/kinds.hpp"

namespace treadle::worker {

class Session;

/// What a worker's sessions share. Safe from any thread; never destroyed.
class Worker {
 public:
  Worker(os::Supervised supervised, PythonLoader python)
      : supervised_(std::move(supervised)), python_(std::move(python)) {}

  [[nodiscard]] const os::Supervised& supervised() const noexcept { return supervised_; }
  [[nodiscard]] const PythonLoader& python() const noexcept { return python_; }
  [[nodiscard]] Quarantine& quarantine() noexcept { return quarantine_; }

  /// The model that clients know by `token`, and whether it is new, and so the caller's to load.
  [[nodiscard]] std::pair<std::shared_ptr<Hosted>, bool> share(std::uint64_t token);
  /// So that the next to ask for it tries again.
  void forget(const Hosted& failed);

  /// Has the watchdog look at its calls for as long as it lives.
  void watch_over(std::weak_ptr<Session> session);

  /// Ends this process if `error` says that its card is lost.
  void end_if_lost(const std::exception_ptr& error) const noexcept;
  /// An ordinary request has been answered.
  void note_useful() noexcept {
    if (!is_useful_.load(std::memory_order_relaxed)) is_useful_ = true;
  }
  /// Tells the supervisor that this process lives, until a model hangs. Never calls CUDA, which may be what hangs.
  [[noreturn]] void watch();

 private:
  os::Supervised supervised_;
  PythonLoader python_;
  Quarantine quarantine_;
  std::atomic<bool> is_useful_{false};
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<Hosted>> models_;
  std::vector<std::weak_ptr<Session>> sessions_;
};

}  // namespace treadle::worker
