#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/bundler.hpp"
#include "runtime/service.hpp"
#include "runtime/tuning/census.hpp"
#include "runtime/tuning/tuner.hpp"

namespace treadle::runtime {

/// A model in this process. A request goes one way through it: check, route, admit, and hand to a replica.
/// Safe from any thread.
class ModelState final : public Service {
 public:
  /// `note` says why the model is where it is, if that needs saying.
  ModelState(std::string name, std::vector<std::unique_ptr<Replica>> replicas, LoadOptions options, std::string note);

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return replicas_.front()->facts(); }
  [[nodiscard]] Card* card() const noexcept override { return replicas_.front()->card(); }
  [[nodiscard]] Batching batching() const override;
  [[nodiscard]] Admission& admission() const override { return *admission_; }

  /// Throws what `submit` would for the order's shapes and places.
  void check(const Order& order) const;
  [[nodiscard]] std::shared_ptr<Completion> submit(Order order) override;
  [[nodiscard]] Outputs call(Order order) override;
  void await(Completion& completion, const Order& order) override;
  [[nodiscard]] std::size_t appetite(const Order& order) const override;
  [[nodiscard]] std::shared_ptr<Steps> sequence(const std::map<std::string, std::string>& state) override;
  /// A place in the queue, for an order that will be submitted later.
  [[nodiscard]] Admission::Ticket reserve(const Order& order, std::size_t result_bytes = 0);
  /// A copy of an input that outlives its caller's memory, in the same place.
  [[nodiscard]] Tensor hold(const TensorView& input) const;

  void warm_up(const std::vector<Shape>& shapes) override;
  /// Ends the load: runs the trials, and forgets `progress`.
  void tune();
  [[nodiscard]] const LoadOptions& options() const noexcept { return options_; }
  [[nodiscard]] const Tuner& tuner() const noexcept { return tuner_; }

  [[nodiscard]] std::string describe() const override;
  [[nodiscard]] Stats stats() const override;
  [[nodiscard]] bool healthy() const override;
  [[nodiscard]] bool is_running() const override;
  [[nodiscard]] bool runs_users_code() const noexcept override { return replicas_.front()->runs_users_code(); }

 private:
  struct Started {
    std::shared_ptr<Completion> completion;
    /// Set where the completion's outputs are still to be delivered, by the caller.
    std::optional<Delivery> delivery;
  };

  void drop(const std::exception_ptr& reason) override;
  void release() override;
  void set_up_bundles();
  /// Clears out the queued requests that were cancelled or have expired.
  void make_room();
  [[nodiscard]] Replica& replica_for(const Order& order) const;
  [[nodiscard]] Started start(Order& order, Replica& replica);
  [[nodiscard]] Outputs call_on(Replica& replica, Order order);
  void capture_if_common(const Request& request);
  void retry_trial_after(Completion& completion, const Order& order, const Admission::Ticket& ticket);

  std::string note_;
  LoadOptions options_;
  std::vector<std::unique_ptr<Replica>> replicas_;
  Outputs::Specs output_specs_;
  std::shared_ptr<Counters> counters_ = std::make_shared<Counters>();
  std::shared_ptr<Admission> admission_;
  std::atomic<std::uint64_t> failures_cleared_{0};
  Tuner tuner_;
  Census census_;
  /// For maps. Set by the load, if at all, which an exit may overlap.
  os::PerProcess<Bundler> bundler_;
  /// Whether the last caller's wait was short enough to spin through.
  std::atomic<bool> answers_quickly_{true};
};

}  // namespace treadle::runtime
