// Calling a model: blocking, by future, by map and by sequence.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <deque>

#include "arrays.hpp"
#include "bindings.hpp"
#include "os/bell.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/pipeline.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

// Only the main thread handles signals, so no other wakes to look for them.
auto signal_check() { return on_main_thread() ? check_signals : nullptr; }

CallOptions call_options(int priority, std::optional<double> timeout, bool wait) {
  CallOptions options{.priority = priority, .wait = wait, .while_waiting = signal_check()};
  if (timeout && std::isnan(*timeout)) throw InvalidInput("the timeout is not a number");
  if (timeout) options.timeout = from_seconds(std::clamp(*timeout, 0.0, 4e9));
  return options;
}

/// The requests that have ended, for one reader: an event loop, or the thread that settles futures. Safe from any
/// thread.
class Inbox {
 public:
  void add(std::uintptr_t token) {
    std::unique_lock lock(mutex_);
    tokens_.push_back(token);
    const bool is_first = tokens_.size() == 1;
    lock.unlock();
    if (is_first) bell_.ring();
  }

  /// With none there, waits for one if told to.
  std::vector<std::uintptr_t> take(bool wait) {
    if (const std::scoped_lock lock(mutex_); !wait && tokens_.empty()) return {};
    bell_.wait();
    const std::scoped_lock lock(mutex_);
    return std::exchange(tokens_, {});
  }

  [[nodiscard]] int descriptor() const noexcept { return bell_.descriptor(); }

 private:
  os::BriefMutex mutex_;
  os::Bell bell_;
  std::vector<std::uintptr_t> tokens_;
};

/// Python's hold on an inbox, which a request that is still on its way keeps too. Safe from any thread.
struct HeldInbox {
  std::shared_ptr<Inbox> inbox = std::make_shared<Inbox>();
};

/// Needs the GIL.
struct Pending {
  nb::object maker;
  Future future;

  /// Whether it ended within `timeout`.
  [[nodiscard]] bool wait(std::optional<double> timeout) const {
    if (future.wait_for({})) return true;
    const Time until = timeout ? Clock::now() + from_seconds(*timeout > 0 ? std::min(*timeout, 4e9) : 0) : never;
    const auto check = signal_check();
    const WithoutGil released;
    for (Duration left; (left = until - Clock::now()) > Duration::zero();) {
      if (future.wait_for(check != nullptr ? std::min(left, runtime::interrupt_interval) : left)) return true;
      if (check != nullptr) check();
    }
    return future.ready();
  }

  [[nodiscard]] std::size_t result_bytes() const { return future.ready() ? future.completion()->result_bytes() : 0; }

  /// Of a request that has ended. Leaves the results there, as another thread may be taking them too.
  [[nodiscard]] nb::list take() const {
    const Outputs& outputs = future.completion()->outputs();
    return to_arrays({outputs.begin(), outputs.end()}, maker);
  }
};

std::vector<std::tuple<std::string, std::string_view, Shape>> describe(const std::vector<TensorSpec>& specs) {
  std::vector<std::tuple<std::string, std::string_view, Shape>> described;
  described.reserve(specs.size());
  for (const TensorSpec& spec : specs) described.emplace_back(spec.name, name_of(spec.dtype), spec.shape);
  return described;
}

template <class Target>
nb::class_<Held<Target>> bind_callable(nb::module_& module, const char* name) {
  using Self = Held<Target>;
  return nb::class_<Self>(module, name)
      .def("inputs", [](const Self& self) { return describe(self->inputs()); })
      .def("outputs", [](const Self& self) { return describe(self->outputs()); })
      .def(
          "call",
          [](const Self& self, const nb::tuple& arguments, int priority, std::optional<double> timeout, bool wait) {
            Borrowed borrowed;
            Inputs inputs = borrowed.inputs_of(arguments, self->inputs());
            const CallOptions options = call_options(priority, timeout, wait);
            return to_arrays(without_gil([&] { return (*self)(std::move(inputs), options).release(); }),
                             borrowed.maker());
          },
          "arguments"_a, "priority"_a, "timeout"_a.none(), "wait"_a)
      .def(
          "submit",
          [](const Self& self, const nb::tuple& arguments, int priority, std::optional<double> timeout, bool wait) {
            Borrowed borrowed;
            Inputs inputs = borrowed.inputs_of(arguments, self->inputs());
            CallOptions options = call_options(priority, timeout, wait);
            options.streaming = true;  // Futures mostly come from one thread, such as an event loop's.
            return Pending{borrowed.maker(), without_gil([&] { return self->submit(std::move(inputs), options); })};
          },
          "arguments"_a, "priority"_a, "timeout"_a.none(), "wait"_a);
}

/// One `map`. One thread at a time, with the GIL.
class Mapping {
 public:
  Mapping(const Model& model, int priority, std::optional<double> timeout)
      : model_(model), pipeline_(model.state(), call_options(priority, timeout, true)) {}

  /// Whether a result is due.
  bool push(const nb::tuple& arguments) {
    Borrowed borrowed;
    Inputs inputs = borrowed.inputs_of(arguments, model_->inputs());
    pipeline_.set_while_waiting(signal_check());
    without_gil([&] { pipeline_.push(std::move(inputs)); });
    makers_.push_back(borrowed.maker());
    return pipeline_.is_due();
  }

  nb::list pop() {
    if (pipeline_.empty()) throw nb::index_error("nothing is on its way");
    const nb::object maker = std::move(makers_.front());
    makers_.pop_front();
    pipeline_.set_while_waiting(signal_check());
    const auto oldest = [&] { return pipeline_.pop().release(); };
    return to_arrays(pipeline_.is_ready() ? oldest() : without_gil(oldest), maker);
  }

  [[nodiscard]] const runtime::Pipeline& pipeline() const noexcept { return pipeline_; }

 private:
  // First, so that the model's last handle is never the pipeline's, which goes with the GIL held.
  Held<Model> model_;
  std::deque<nb::object> makers_;
  runtime::Pipeline pipeline_;
};

nb::dict stats_of(const Held<Model>& model) {
  const Stats stats = without_gil([&] { return model->stats(); });
  nb::dict entries;
  entries["requests"] = stats.requests;
  entries["failures"] = stats.failures;
  entries["pending"] = stats.pending;
  entries["batches"] = stats.batches;
  entries["rows"] = stats.rows;
  entries["graph_hits"] = stats.graph_hits;
  entries["queue_seconds"] = stats.queue_seconds;
  entries["run_seconds"] = stats.run_seconds;
  entries["busy_seconds"] = stats.busy_seconds;
  entries["busy_share"] = stats.busy_share;
  entries["overlap"] = stats.overlap;
  entries["card_bytes"] = stats.card_bytes;
  entries["staging_bytes"] = stats.staging_bytes;
  entries["restarts"] = stats.restarts;
  return entries;
}

nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

}  // namespace

void bind_calls(nb::module_& module) {
  const nb::call_guard<WithoutGil> waits;
  nb::class_<Pending>(module, "Pending")
      .def("cancel", [](const Pending& self) { return self.future.cancel(); })
      .def("has_ended", [](const Pending& self) { return self.future.ready(); })
      .def("is_running", [](const Pending& self) { return self.future.completion()->is_running(); })
      .def("wait", &Pending::wait, "timeout"_a.none())
      .def("take", &Pending::take)
      .def("result_bytes", &Pending::result_bytes)
      .def("report_end", [](const Pending& self, const HeldInbox& to, std::uintptr_t token) {
        if (self.future.wait_for({})) return to.inbox->add(token);  // Throws in a forked child, where it never ends.
        self.future.completion()->on_end([inbox = to.inbox, token] { inbox->add(token); });
      });
  nb::class_<HeldInbox>(module, "Inbox")
      .def(nb::init())
      .def("fileno", [](const HeldInbox& self) { return self.inbox->descriptor(); })
      .def("take", [](const HeldInbox& self, bool wait) { return self.inbox->take(wait); }, "wait"_a, waits);

  nb::class_<Mapping>(module, "Mapping")
      .def("push", &Mapping::push)
      .def("pop", &Mapping::pop)
      .def("is_due", [](const Mapping& self) { return self.pipeline().is_due(); })
      .def("is_empty", [](const Mapping& self) { return self.pipeline().empty(); });

  bind_callable<Sequence>(module, "Sequence").def("reset", [](const Held<Sequence>& self) { self->reset(); });

  using Self = Held<Model>;
  bind_callable<Model>(module, "Model")
      .def(
          "map",
          [](const Self& self, int priority, std::optional<double> timeout) {
            return std::make_unique<Mapping>(*self, priority, timeout);
          },
          "priority"_a, "timeout"_a.none())
      .def("sequence", [](const Self& self,
                          const std::map<std::string, std::string>& state) { return Held(self->sequence(state)); })
      .def(
          "warm_up", [](const Self& self, const std::vector<Shape>& shapes) { self->warm_up(shapes); }, waits)
      .def("metadata", [](const Self& self) { return as_bytes(self->metadata()); })
      .def("describe", [](const Self& self) { return as_bytes(without_gil([&] { return self->describe(); })); })
      .def("stats", stats_of)
      .def(
          "healthy", [](const Self& self) { return self->healthy(); }, waits)
      .def(
          "drop_queued", [](const Self& self) { self->state()->drop_queued(); }, waits)
      .def(
          "close",
          [](const Self& self) {
            on_main_thread() && !runtime::ServingScope::is_active() ? self->state()->close(check_signals)
                                                                    : self->close();
          },
          waits);
}

}  // namespace treadle::python
