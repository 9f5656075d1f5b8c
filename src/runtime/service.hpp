#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backend/engine.hpp"
#include "os/process.hpp"
#include "runtime/request.hpp"
#include "treadle/stats.hpp"

namespace treadle::runtime {

/// What a Sequence refers to. Safe from any thread.
class Steps {
 public:
  virtual ~Steps() = default;

  [[nodiscard]] virtual const std::vector<TensorSpec>& inputs() const noexcept = 0;
  [[nodiscard]] virtual const std::vector<TensorSpec>& outputs() const noexcept = 0;
  [[nodiscard]] virtual Outputs call(Inputs inputs, const CallOptions& options) = 0;
  [[nodiscard]] virtual std::shared_ptr<Completion> submit(Inputs inputs, const CallOptions& options) = 0;
  virtual void reset() = 0;
};

/// What a Model refers to: a model in this process, one in a worker, or a detector built on either.
/// Safe from any thread. Owned through `manage`.
class Service : public std::enable_shared_from_this<Service> {
 public:
  explicit Service(std::string name) : name_(std::move(name)) {}
  virtual ~Service() = default;

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] virtual const backend::Facts& facts() const noexcept = 0;
  /// The card that it runs on in this process, or the first of several; or null.
  [[nodiscard]] virtual Card* card() const noexcept = 0;
  /// The axes along which requests may be joined, or split where they are past the model's range. Empty where none may.
  [[nodiscard]] virtual Batching batching() const { return {}; }
  /// Every request holds a ticket from here until it is done with the service.
  [[nodiscard]] virtual Admission& admission() const = 0;

  /// Checks a request's names and types, and starts its timeout.
  [[nodiscard]] Order order_for(Inputs inputs, const CallOptions& options) const;
  /// Done with the order's memory once it returns.
  [[nodiscard]] virtual std::shared_ptr<Completion> submit(Order order) = 0;
  [[nodiscard]] virtual Outputs call(Order order);
  /// Waits for one of its requests, as the caller.
  virtual void await(Completion& completion, const Order& order);
  /// How many requests like this one keep it busy.
  [[nodiscard]] virtual std::size_t appetite(const Order& order) const = 0;
  [[nodiscard]] virtual std::shared_ptr<Steps> sequence(const std::map<std::string, std::string>& state);
  virtual void warm_up(const std::vector<Shape>& shapes) = 0;

  [[nodiscard]] virtual std::string describe() const = 0;
  [[nodiscard]] virtual Stats stats() const = 0;
  [[nodiscard]] virtual bool healthy() const = 0;

  /// Stops accepting, drains, and frees. If `while_waiting` throws, what is queued is dropped. See also lifetime.hpp.
  void close(void (*while_waiting)() = nullptr);
  void stop_accepting() const { admission().close(); }
  void drop_queued();
  /// Whether all that was accepted had ended by `until`.
  [[nodiscard]] bool drain(Time until) const { return admission().wait_until_empty(until); }
  /// Whether it has requests that it should be making progress on.
  [[nodiscard]] virtual bool is_running() const { return !drain(Clock::now()); }
  /// If so, a request may never end, and exit does not wait long for it.
  [[nodiscard]] virtual bool runs_users_code() const noexcept { return false; }
  /// Whether it stayed behind in the process that this one was forked from.
  [[nodiscard]] virtual bool is_inherited() const noexcept { return generation_ != os::fork_generation(); }
  void refuse_if_inherited() const;

 protected:
  /// The usual queue, unless `max_queue` is set.
  [[nodiscard]] static std::shared_ptr<Admission> make_admission(const std::string& name, std::size_t max_queue);
  /// The most requests like this one that a `map` may hold.
  [[nodiscard]] std::size_t affordable(const Order& order) const;

  /// Ends the queued requests with `reason`; or, given none, clears out those that have ended already.
  virtual void drop(const std::exception_ptr& reason) = 0;
  /// Frees what it holds. Called once, with nothing queued or running.
  virtual void release() = 0;

 private:
  std::string name_;
  int generation_ = os::fork_generation();
  std::mutex release_mutex_;
  bool released_ = false;
};

}  // namespace treadle::runtime
