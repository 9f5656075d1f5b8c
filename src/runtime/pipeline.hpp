#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "runtime/bundle.hpp"
#include "runtime/service.hpp"

namespace treadle::runtime {

/// The requests of one `map`, in order, and no more of them than keep the model busy. Small ones that come tens of
/// thousands a second go in bundles, as this one thread is then the limit. One thread at a time.
class Pipeline {
 public:
  /// Items come quickly if they are `quick_gap` apart or less, on average.
  Pipeline(std::shared_ptr<Service> model, const CallOptions& options,
           Duration quick_gap = std::chrono::microseconds(50));
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  /// Cancels what has not started.
  ~Pipeline();

  /// For a map that moves between threads.
  void set_while_waiting(void (*check)()) noexcept { options_.while_waiting = check; }
  void push(Inputs inputs);
  /// Whether to `pop` before the next `push`: the oldest has ended, or enough are on their way.
  [[nodiscard]] bool is_due() const { return !sent_.empty() && (items_ >= window_ || sent_.front().has_ended()); }
  /// Whether `pop` is sure not to wait.
  [[nodiscard]] bool is_ready() const { return !sent_.empty() && sent_.front().is_ready(); }
  [[nodiscard]] bool empty() const noexcept { return items_ == 0; }
  /// Waits for the oldest result, or throws its error.
  [[nodiscard]] Outputs pop();

 private:
  /// One item, or a bundle of them.
  struct Sent {
    [[nodiscard]] bool has_ended() const { return !completion || completion->has_ended(); }
    [[nodiscard]] bool is_ready() const { return completion && (bundle ? taken > 0 : completion->has_ended()); }

    /// Null for a bundle that has failed.
    std::shared_ptr<Completion> completion;
    std::optional<Bundle> bundle;
    std::size_t taken = 0;
  };

  /// Counts an item.
  [[nodiscard]] bool come_quickly();
  /// False if the order must go alone.
  [[nodiscard]] bool hold(const Order& order);
  void send_held();
  void await_bundle(Sent& sent);
  [[nodiscard]] Outputs take_member(Sent& sent, std::size_t member);

  std::shared_ptr<Service> model_;
  Outputs::Specs specs_;
  CallOptions options_;
  std::deque<Sent> sent_;
  std::optional<Bundle> held_;
  std::int64_t most_held_rows_ = 0;
  /// Sent or held.
  std::size_t items_ = 0;
  std::size_t window_ = 1;

  Duration quick_gap_;
  Time counting_since_ = Clock::now();
  int counted_ = 0;
  bool come_quickly_ = false;
};

}  // namespace treadle::runtime
