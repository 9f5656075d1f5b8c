#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "core/time.hpp"
#include "os/brief_mutex.hpp"
#include "os/flag.hpp"
#include "runtime/counters.hpp"
#include "treadle/io.hpp"

namespace treadle::runtime {

/// How often a waiting caller's `while_waiting` runs.
inline constexpr Duration interrupt_interval = std::chrono::milliseconds(50);

/// How one request ends: once, by whoever claims it first. Safe from any thread.
class Completion {
 public:
  /// Counts the request in `counters`, if any; or, unless it `is_counted`, only its runs.
  explicit Completion(std::shared_ptr<Counters> counters = nullptr, bool is_counted = true);

  /// Marks the request as started, and so past cancelling. False if it has been ended.
  [[nodiscard]] bool begin() noexcept;
  /// True for the one caller who must then `publish`.
  [[nodiscard]] bool claim() noexcept { return phase_.exchange(Phase::claimed) != Phase::claimed; }
  void publish(Outputs outputs, std::exception_ptr error);

  /// For that caller too, beforehand. Many small blocks are far cheaper to free on the thread that allocated them,
  /// which is usually the last to let go of this.
  void leave_behind(std::vector<TensorView> views) noexcept { left_behind_ = std::move(views); }

  /// These three do nothing where the request has ended already.
  void succeed(Outputs outputs);
  void fail(std::exception_ptr error);
  /// Fails it with DeadlineExceeded.
  void expire();
  bool cancel();

  /// Runs `next` on the thread that ends the request, or here if it has ended. It must be quick and must not throw.
  void on_end(std::move_only_function<void()> next);
  /// Once this has ended, nobody wants `part`, which was submitted for its sake.
  void cancel_on_end(std::weak_ptr<Completion> part);

  [[nodiscard]] bool is_running() const noexcept { return phase_ == Phase::running; }
  [[nodiscard]] bool is_claimed() const noexcept { return phase_ == Phase::claimed; }
  [[nodiscard]] bool has_ended() const noexcept { return ended_.is_set(); }
  /// Whether it ended within `limit`. Throws Closed where it never can, in a forked child.
  bool wait_for(Duration limit);
  /// Waits as its caller does: expires it at `deadline`, and gives it up if `while_waiting` throws.
  /// With `spin`, polls at first, as the answer is due sooner than a sleeping thread could be woken.
  /// With `lent_inputs`, a request that has started is waited out before it is given up.
  void await(Time deadline, void (*while_waiting)(), bool spin, bool lent_inputs = false);

  /// These are for a request that has ended. `outputs` throws its error.
  [[nodiscard]] const std::exception_ptr& error() const noexcept { return error_; }
  [[nodiscard]] Outputs& outputs();
  /// 0 if it failed.
  [[nodiscard]] std::size_t result_bytes() const noexcept;

  [[nodiscard]] Counters* counters() const noexcept { return counters_.get(); }

 private:
  enum class Phase { queued, running, claimed };

  void spin_briefly(Time deadline) const;

  std::shared_ptr<Counters> counters_;
  bool is_counted_;
  int generation_ = os::fork_generation();
  std::atomic<Phase> phase_{Phase::queued};
  os::Flag ended_;
  Outputs outputs_;
  std::exception_ptr error_;
  std::vector<TensorView> left_behind_;

  os::BriefMutex mutex_;
  bool published_ = false;
  std::vector<std::move_only_function<void()>> next_;
};

}  // namespace treadle::runtime
