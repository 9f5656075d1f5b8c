#pragma once

#include <deque>
#include <memory>

#include "runtime/service.hpp"

namespace treadle::runtime {

/// The requests of one `map`, in order, and no more of them than keep the model busy. One thread at a time.
class Pipeline {
 public:
  Pipeline(std::shared_ptr<Service> model, const CallOptions& options) : model_(std::move(model)), options_(options) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  /// Cancels what has not started.
  ~Pipeline();

  /// For a map that moves between threads.
  void set_while_waiting(void (*check)()) noexcept { options_.while_waiting = check; }
  void push(Inputs inputs);
  /// Whether to `pop` before the next `push`: the oldest result is there, or enough are on their way.
  [[nodiscard]] bool is_due() const { return !empty() && (pending_.size() >= window_ || is_ready()); }
  [[nodiscard]] bool is_ready() const { return pending_.front()->has_ended(); }
  [[nodiscard]] bool empty() const noexcept { return pending_.empty(); }
  /// Waits for the oldest result, or throws its error.
  [[nodiscard]] Outputs pop();

 private:
  std::shared_ptr<Service> model_;
  CallOptions options_;
  std::deque<std::shared_ptr<Completion>> pending_;
  std::size_t window_ = 1;
};

}  // namespace treadle::runtime
