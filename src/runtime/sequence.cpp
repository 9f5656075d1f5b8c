#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "core/numeric.hpp"
#include "runtime/deadlines.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/model_state.hpp"
#include "runtime/state_wiring.hpp"
#include "runtime/task_queue.hpp"
#include "runtime/tuning/batch_trial.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

/// A sequence in this process. One step at a time is with the model; the rest wait here, each with its place in the
/// model's queue. Safe from any thread.
class SequenceState final : public Steps, public std::enable_shared_from_this<SequenceState> {
 public:
  SequenceState(std::shared_ptr<ModelState> model, const std::map<std::string, std::string>& state)
      : model_(std::move(model)), wiring_(model_->facts().signature, state) {}

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const noexcept override { return wiring_.inputs; }
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const noexcept override { return *wiring_.outputs; }
  void reset() override { reset_ = true; }

  Outputs call(Inputs inputs, const CallOptions& options) override {
    const Order waiting{.options = options, .deadline = deadline_after(options.timeout)};
    const std::shared_ptr<Completion> completion = submit(std::move(inputs), options);
    model_->await(*completion, waiting);
    return std::move(completion->outputs());
  }

  std::shared_ptr<Completion> submit(Inputs inputs, const CallOptions& options) override {
    model_->refuse_if_inherited();
    auto step = std::make_shared<Step>();
    step->given = arrange(wiring_.inputs, std::move(inputs));
    step->order = {.inputs = step->given,
                   .options = options,
                   .deadline = deadline_after(options.timeout),
                   .keep = wiring_.is_state};
    // In a worker, it has a place in its client's queue, and waiting would hold up that client's other models.
    step->order.ticket = owns_process() ? model_->admission().visit() : model_->reserve(step->order);
    const std::shared_ptr<Completion> completion = step->completion;
    if (!begin_or_queue(step)) {
      expire_at(step->order.deadline, completion);
      return completion;
    }
    try {
      start(step);
    } catch (...) {
      if (step->resets) reset_ = true;
      go_on();
      throw;
    }
    return completion;
  }

 private:
  struct Step {
    std::vector<TensorView> given;
    std::vector<Tensor> copies;
    Order order;
    bool resets = false;
    std::shared_ptr<Completion> completion = std::make_shared<Completion>();
  };

  // True if it is this step's turn now.
  bool begin_or_queue(const std::shared_ptr<Step>& step) {
    for (bool copied = false;; copied = true) {
      {
        const std::scoped_lock lock(mutex_);
        if (!busy_ || copied) step->resets = reset_.exchange(false);
        if (!std::exchange(busy_, true)) return true;
        if (copied) {
          waiting_.push_back(step);
          return false;
        }
      }
      const std::vector<Tensor> zeros = first_state(step->given);
      model_->check({.inputs = with_state(step->given, zeros)});
      for (TensorView& input : step->given) input = step->copies.emplace_back(model_->hold(input));
    }
  }

  [[nodiscard]] int rows_axis(std::size_t input) const {
    const std::optional<Batching>& batching = model_->tuner().tactics().batching;
    if (batching) return batching->input_axes[input];
    const Signature& signature = model_->facts().signature;
    const auto candidates = candidate_axes(signature);
    const int axis = candidates.empty() ? no_axis : candidates.front()[input];
    return axis != no_axis && signature.inputs[input].shape[axis] == -1 ? axis : no_axis;
  }

  [[nodiscard]] static std::int64_t rows_in(const std::vector<TensorView>& given) {
    return given.empty() || given.front().shape.empty() ? 1 : given.front().shape.front();
  }

  // Zeros, with as many rows as the step has.
  [[nodiscard]] std::vector<Tensor> first_state(const std::vector<TensorView>& given) const {
    const Signature& signature = model_->facts().signature;
    std::vector<Tensor> state(wiring_.is_state.size());
    for (std::size_t i = 0; i < wiring_.source_of.size(); ++i) {
      if (!wiring_.source_of[i]) continue;
      Shape shape = signature.inputs[i].shape;
      if (const int axis = rows_axis(i); axis != no_axis) shape[axis] = rows_in(given);
      // Any other axis that varies, such as a growing cache's, starts as short as it may be.
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == -1) shape[axis] = signature.profiles.front().shapes[i].min[axis];
      }
      state[*wiring_.source_of[i]] = filled(0, signature.inputs[i].dtype, std::move(shape));
    }
    return state;
  }

  [[nodiscard]] std::vector<TensorView> with_state(const std::vector<TensorView>& given,
                                                   const std::vector<Tensor>& state) const {
    std::vector<TensorView> inputs;
    inputs.reserve(wiring_.source_of.size());
    auto next = given.begin();
    for (const auto& source : wiring_.source_of) inputs.push_back(source ? state[*source].view() : *next++);
    return inputs;
  }

  // Only for whoever's turn it is, as is all use of `state_`.
  void start(const std::shared_ptr<Step>& step) {
    if (step->resets) state_.clear();
    if (!state_.empty() && rows_in(step->given) != rows_ && model_->tuner().tactics().batching) {
      throw InvalidInput(fmt::format("the step has {} rows, and the sequence's state has {}; reset it first",
                                     rows_in(step->given), rows_));
    }
    rows_ = rows_in(step->given);
    const std::vector<Tensor> state = state_.empty() ? first_state(step->given) : state_;
    Order& order = step->order;
    order.inputs = with_state(step->given, state);
    for (const auto& source : wiring_.source_of) {
      order.resident.push_back(source && state[*source].place().on_card() ? state[*source].owner() : nullptr);
    }
    const std::shared_ptr<Completion> inner = model_->submit(std::move(order));
    step->completion->cancel_on_end(inner);
    inner->on_end(
        [self = shared_from_this(), outer = step->completion, ended = inner.get()] { self->end(*outer, *ended); });
  }

  void end(Completion& outer, Completion& inner) noexcept {
    const bool wanted = outer.claim();
    std::vector<Tensor> outputs;
    if (wanted && !inner.error()) {
      state_ = std::move(inner.outputs()).release();
      for (std::size_t i = 0; i < wiring_.is_state.size(); ++i) {
        if (!wiring_.is_state[i]) outputs.push_back(std::exchange(state_[i], {}));
      }
    }
    // Before the caller hears, so that its next step finds the sequence free.
    const std::shared_ptr<Step> next = take_next();
    if (wanted) outer.publish({wiring_.outputs, std::move(outputs)}, inner.error());
    start_later(next);
  }

  std::shared_ptr<Step> take_next() {
    const std::scoped_lock lock(mutex_);
    busy_ = !waiting_.empty();
    if (!busy_) return nullptr;
    std::shared_ptr<Step> next = std::move(waiting_.front());
    waiting_.pop_front();
    return next;
  }

  void go_on() { start_later(take_next()); }

  void start_later(const std::shared_ptr<Step>& step) {
    if (!step) return;
    helpers().post([self = shared_from_this(), step] {
      try {
        if (step->completion->is_claimed()) throw Cancelled("the step was given up");
        self->start(step);
      } catch (const std::exception&) {
        if (step->resets) self->state_.clear();
        step->completion->fail(current_error());
        self->go_on();
      }
    });
  }

  std::shared_ptr<ModelState> model_;
  StateWiring wiring_;

  std::atomic<bool> reset_{false};
  os::BriefMutex mutex_;
  bool busy_ = false;
  std::deque<std::shared_ptr<Step>> waiting_;
  /// By output position; empty before the first step.
  std::vector<Tensor> state_;
  std::int64_t rows_ = 0;
};

}  // namespace

std::shared_ptr<Steps> ModelState::sequence(const std::map<std::string, std::string>& state) {
  return std::make_shared<SequenceState>(std::static_pointer_cast<ModelState>(shared_from_this()), state);
}

}  // namespace treadle::runtime
