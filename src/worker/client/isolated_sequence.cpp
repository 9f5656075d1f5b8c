#include "runtime/deadlines.hpp"
#include "runtime/state_wiring.hpp"
#include "treadle/errors.hpp"
#include "worker/client/isolated_model.hpp"

namespace treadle::worker {
namespace {

std::atomic<std::uint64_t> sequences_made{0};

/// A sequence whose state is in a worker. Its steps are numbered, so a worker that has not seen those before one can
/// tell that the state is lost. Safe from any thread.
class IsolatedSequence final : public runtime::Steps, public std::enable_shared_from_this<IsolatedSequence> {
 public:
  IsolatedSequence(std::shared_ptr<IsolatedModel> model, const std::map<std::string, std::string>& state)
      : model_(std::move(model)),
        wiring_(model_->facts().signature, state),
        state_(state_to_text(state)),
        remote_(model_->choose_remote()) {}
  IsolatedSequence(const IsolatedSequence&) = delete;
  IsolatedSequence& operator=(const IsolatedSequence&) = delete;

  ~IsolatedSequence() override {
    if (generation_ == os::fork_generation()) remote_->link().tell({{.kind = Kind::end_sequence, .sequence = name_}});
  }

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const noexcept override { return wiring_.inputs; }
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const noexcept override { return *wiring_.outputs; }
  void reset() override { resets_ = true; }

  Outputs call(Inputs inputs, const CallOptions& options) override {
    runtime::Order order{.options = options, .blocking = true};
    const auto completion = send(order, std::move(inputs));
    // The worker keeps a step's deadline, as only it knows whether the state has moved on.
    order.deadline = never;
    return model_->collect(*remote_, *completion, order, wiring_.outputs);
  }

  std::shared_ptr<runtime::Completion> submit(Inputs inputs, const CallOptions& options) override {
    runtime::Order order{.options = options};
    return send(order, std::move(inputs));
  }

 private:
  std::shared_ptr<runtime::Completion> send(runtime::Order& order, Inputs inputs) {
    if (generation_ != os::fork_generation())
      throw Closed("this sequence was started before a fork, and goes on only in the parent; start another");
    order.inputs = arrange(wiring_.inputs, std::move(inputs));
    order.deadline = runtime::deadline_after(order.options.timeout);
    order.ticket = model_->reserve(order);
    const std::scoped_lock lock(mutex_);
    if (resets_.exchange(false)) steps_ = 0;
    Message how{.header = {.kind = Kind::step, .sequence = name_, .step = steps_}, .text = steps_ == 0 ? state_ : ""};
    auto completion = model_->send(*remote_, order, std::move(how), wiring_.outputs, shared_from_this());
    ++steps_;
    return completion;
  }

  std::shared_ptr<IsolatedModel> model_;
  runtime::StateWiring wiring_;
  std::string state_;
  std::shared_ptr<Remote> remote_;
  std::uint64_t name_ = ++sequences_made;
  int generation_ = os::fork_generation();
  std::atomic<bool> resets_{false};
  std::mutex mutex_;
  std::uint64_t steps_ = 0;
};

}  // namespace

std::shared_ptr<runtime::Steps> IsolatedModel::sequence(const std::map<std::string, std::string>& state) {
  return std::make_shared<IsolatedSequence>(std::static_pointer_cast<IsolatedModel>(shared_from_this()), state);
}

}  // namespace treadle::worker
