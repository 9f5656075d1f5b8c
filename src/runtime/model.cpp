#include "treadle/model.hpp"

#include <ostream>

#include "runtime/lifetime.hpp"
#include "runtime/pipeline.hpp"
#include "runtime/task_queue.hpp"

namespace treadle {

using runtime::quiet_at_exit;

Outputs Model::operator()(Inputs inputs, const CallOptions& options) const {
  return quiet_at_exit([&] { return state_->call(state_->order_for(std::move(inputs), options)); });
}

Future Model::submit(Inputs inputs, const CallOptions& options) const {
  return quiet_at_exit([&] { return Future(state_->submit(state_->order_for(std::move(inputs), options))); });
}

void Model::map(const std::function<std::optional<Inputs>()>& next, const std::function<void(Outputs)>& sink,
                const CallOptions& options) const {
  quiet_at_exit([&] {
    runtime::Pipeline pipeline(state_, options);
    // What went in before a failure still comes out.
    std::exception_ptr failure;
    while (!failure) {
      try {
        std::optional<Inputs> inputs = next();
        if (!inputs) break;
        pipeline.push(std::move(*inputs));
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      while (pipeline.is_due()) sink(pipeline.pop());
    }
    while (!pipeline.empty()) sink(pipeline.pop());
    if (failure) std::rethrow_exception(failure);
  });
}

void Model::warm_up(const std::vector<Shape>& shapes) const {
  quiet_at_exit([&] { state_->warm_up(shapes); });
}

const std::vector<TensorSpec>& Model::inputs() const noexcept { return state_->facts().signature.inputs; }
const std::vector<TensorSpec>& Model::outputs() const noexcept { return state_->facts().signature.outputs; }
const std::string& Model::metadata() const noexcept { return state_->facts().metadata; }
std::string Model::describe() const { return state_->describe(); }
Stats Model::stats() const { return state_->stats(); }
bool Model::healthy() const { return state_->healthy(); }

void Model::close() const {
  if (state_->is_inherited() || !runtime::ServingScope::is_active()) return state_->close();
  state_->stop_accepting();
  runtime::chores().post([state = state_] { state->close(); });
}

Sequence Model::sequence(const std::map<std::string, std::string>& state) const {
  return quiet_at_exit([&] {
    if (!state_->is_inherited()) std::ignore = state_->admission().visit();
    return Sequence(state_->sequence(state));
  });
}

Outputs Sequence::operator()(Inputs inputs, const CallOptions& options) const {
  return quiet_at_exit([&] { return state_->call(std::move(inputs), options); });
}

Future Sequence::submit(Inputs inputs, const CallOptions& options) const {
  return quiet_at_exit([&] { return Future(state_->submit(std::move(inputs), options)); });
}

void Sequence::reset() const { state_->reset(); }
const std::vector<TensorSpec>& Sequence::inputs() const noexcept { return state_->inputs(); }
const std::vector<TensorSpec>& Sequence::outputs() const noexcept { return state_->outputs(); }

std::ostream& operator<<(std::ostream& out, const Model& model) { return out << model.describe(); }

}  // namespace treadle
