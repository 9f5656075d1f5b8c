#include "worker/host/hosted.hpp"

#include <fmt/format.h>

#include "os/environment.hpp"
#include "os/files.hpp"
#include "os/shared_library.hpp"
#include "runtime/card/card.hpp"
#include "runtime/loading/open.hpp"
#include "runtime/loading/sources.hpp"
#include "runtime/service.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"
#include "worker/host/worker.hpp"
#include "worker/message.hpp"

namespace treadle::worker {
namespace {

// A model that came back as another would give wrong answers.
std::filesystem::path unchanged_file(const Recipe& recipe) {
  const auto changed = [](const std::string& file) {
    return ModelError(fmt::format("{} has changed since it was loaded; load the model again", file));
  };
  for (const auto& [file, stamp] : recipe.sources.value_or(Stamps())) {
    if (const std::string now = os::stamp_of(file); !now.empty() && now != stamp) throw changed(file);
  }
  if (os::stamp_of(recipe.path) == recipe.stamp) return recipe.path;
  if (os::stamp_of(recipe.spare_path) == recipe.stamp) return recipe.spare_path;
  throw changed(recipe.path);
}

// A function that uses CUDA for itself reports a fault as an error of its own, and would go on failing for ever.
std::exception_ptr fault_on(int card, const std::exception& its_error) noexcept {
  try {
    return os::SharedLibrary::is_loaded("libcuda.so.1") ? runtime::Card::get(card).check_health() : nullptr;
  } catch (const DeviceLost&) {
    // Nothing of Treadle's had used the card, so the function's error says more than that its first use failed.
    const std::string_view text = its_error.what();
    return std::make_exception_ptr(DeviceLost(std::string(text.substr(0, text.find('\n')))));
  } catch (...) {
    return nullptr;
  }
}

}  // namespace

void Hosted::load(Worker& worker, Recipe recipe, const std::function<void(Opened)>& ask_for_example) noexcept {
  os::override_environment(&recipe.environment);
  try {
    if (recipe.makes_example) {
      recipe.options.make_example = [&, given = example_.get_future().share()](const std::vector<TensorSpec>& inputs) {
        if (!has_example_) ask_for_example({.facts = {{.inputs = inputs}}, .wants_example = true});
        if (!given.get()) throw Cancelled("the load was given up");
        return *given.get();
      };
    }
    if (const runtime::Placement placement(recipe.options); !placement.cards.empty()) card_ = placement.cards.front();
    const std::filesystem::path source = unchanged_file(recipe);
    const runtime::SourceWatch watch([&](const std::filesystem::path& file) {
      if (file != source) sources_[file] = os::stamp_of(file);
    });
    model_ = load_kind(recipe, source, worker.python());
    hang_timeout_ = recipe.options.hang_timeout;
  } catch (...) {
    failure_ = runtime::current_error();
    worker.end_if_lost(failure_);
    worker.forget(*this);
  }
  os::override_environment(nullptr);
}

void Hosted::give_example(std::optional<std::vector<Tensor>> example) {
  if (!has_example_.exchange(true)) example_.set_value(std::move(example));
}

bool Hosted::leave() {
  give_example(std::nullopt);
  return --clients_ == 0;
}

const Model& Hosted::model() const {
  if (!model_) std::rethrow_exception(failure_);
  return *model_;
}

Opened Hosted::opened() const {
  const runtime::Service& service = *model().state();
  return {service.facts(), service.batching(), service.card() != nullptr, os::process_number(), sources_};
}

std::shared_ptr<runtime::Completion> Hosted::warm_up(std::vector<Shape> shapes) {
  auto completion = std::make_shared<runtime::Completion>();
  runtime::chores().post([self = shared_from_this(), completion, shapes = std::move(shapes)] {
    try {
      self->model().warm_up(shapes);
      completion->succeed({});
    } catch (...) {
      completion->fail(runtime::current_error());
    }
  });
  return completion;
}

std::exception_ptr Hosted::note_end(const std::exception_ptr& error) noexcept {
  try {
    if (error) std::rethrow_exception(error);
    if (!has_progressed_.load(std::memory_order_relaxed)) has_progressed_ = true;
    return nullptr;
  } catch (const ModelError& failure) {
    has_progressed_ = true;
    const std::exception_ptr fault = model_->state()->runs_users_code() ? fault_on(card_, failure) : nullptr;
    return fault ? fault : error;
  } catch (...) {
    return error;  // Requests are refused, cancelled and found late by a model that has hung, too.
  }
}

// Libraries pass on CUDA's own text for these errors, and not their numbers.
bool Hosted::clashed_with_capture(const std::exception_ptr& error) const {
  const std::string text = model().state()->runs_users_code() ? failure_of(0, error).text : "";
  return text.contains("stream is capturing") || text.contains("capturing blocking stream");
}

std::string Hosted::check_for_hang(Duration interval) {
  const Duration patience = hang_timeout_;
  if (patience == Duration::zero()) return "";
  const runtime::Service& service = *model().state();
  const bool is_stalled = !has_progressed_.exchange(false) && service.is_running();
  stalled_ = is_stalled ? stalled_ + interval : Duration::zero();
  if (stalled_ <= patience) return "";
  return fmt::format("{} ended no request for {:g} s, its hang_timeout", service.name(), to_seconds(patience));
}

}  // namespace treadle::worker
