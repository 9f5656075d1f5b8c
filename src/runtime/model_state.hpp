#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/tuning/tuner.hpp"

namespace treadle::runtime {

/// What a Model refers to. A request goes one way through it: check, route, admit, and hand to a replica.
/// Safe from any thread. Owned through `manage`.
class ModelState {
 public:
  /// `note` says why the model is where it is, if that needs saying.
  ModelState(std::string name, std::vector<std::unique_ptr<Replica>> replicas, LoadOptions options, std::string note);

  /// Checks a request's names and types, and starts its timeout.
  [[nodiscard]] Order order_for(Inputs inputs, const CallOptions& options) const;
  /// Throws what `submit` would for the order's shapes and places.
  void check(const Order& order) const;
  [[nodiscard]] Outputs call(Order order);
  [[nodiscard]] std::shared_ptr<Completion> submit(Order order);

  /// A place in the queue, for an order that will be submitted later.
  [[nodiscard]] Admission::Ticket reserve(const Order& order, std::size_t result_bytes = 0);
  /// Waits for a request of this model's as its caller.
  void await(Completion& completion, const Order& order);
  /// A copy of an input that outlives its caller's memory, in the same place.
  [[nodiscard]] Tensor hold(const TensorView& input) const;

  void warm_up(const std::vector<Shape>& shapes);
  /// Ends the load: runs the trials, and forgets `progress`.
  void tune();
  [[nodiscard]] const LoadOptions& options() const noexcept { return options_; }
  [[nodiscard]] const Tuner& tuner() const noexcept { return tuner_; }

  [[nodiscard]] const backend::Facts& facts() const noexcept { return replicas_.front()->facts(); }
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] Stats stats() const;
  [[nodiscard]] bool healthy() const;
  /// How many requests like this one keep the model busy.
  [[nodiscard]] std::size_t appetite(const Order& order) const;

  /// Stops accepting, drains, and frees. If `while_waiting` throws, what is queued is dropped. See also lifetime.hpp.
  void close(void (*while_waiting)() = nullptr);
  void stop_accepting() { admission_->close(); }
  void drop_queued();
  /// Whether all that was accepted had ended by `until`.
  bool drain(Time until) { return admission_->wait_until_empty(until); }
  [[nodiscard]] bool runs_users_code() const noexcept { return replicas_.front()->runs_users_code(); }
  /// Whether this process is a fork of the one that loaded the model.
  [[nodiscard]] bool is_inherited() const noexcept { return generation_ != os::fork_generation(); }
  void refuse_if_inherited() const;

 private:
  struct Started {
    std::shared_ptr<Completion> completion;
    /// Set where the completion's outputs are still to be delivered, by the caller.
    std::optional<Delivery> delivery;
  };

  [[nodiscard]] Replica& replica_for(const Order& order) const;
  [[nodiscard]] Started start(Order& order, Replica& replica);
  [[nodiscard]] Outputs call_on(Replica& replica, Order order);
  void retry_trial_after(Completion& completion, const Order& order, const Admission::Ticket& ticket);

  std::string name_;
  std::string note_;
  LoadOptions options_;
  int generation_ = os::fork_generation();
  std::vector<std::unique_ptr<Replica>> replicas_;
  Outputs::Specs output_specs_;
  std::shared_ptr<Counters> counters_ = std::make_shared<Counters>();
  std::shared_ptr<Admission> admission_;
  Tuner tuner_;
  /// Whether the last caller's wait was short enough to spin through.
  std::atomic<bool> answers_quickly_{true};
  std::mutex release_mutex_;
  bool released_ = false;
};

}  // namespace treadle::runtime
