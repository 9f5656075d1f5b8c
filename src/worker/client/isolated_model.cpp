#include "worker/client/isolated_model.hpp"

#include <fmt/format.h>

#include <random>

#include "core/layout.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "runtime/deadlines.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/loading/open.hpp"
#include "runtime/loading/sources.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"
#include "worker/client.hpp"
#include "worker/client/crossing.hpp"
#include "worker/client/doors.hpp"

namespace treadle::worker {
namespace {

using runtime::Bundler;
using runtime::Completion;
using runtime::Order;

std::atomic<void (*)()> while_loading{nullptr};

/// A request from its sending to its end. One thread at a time.
struct Awaited {
  void end(std::vector<Tensor> results, std::exception_ptr error) noexcept {
    try {
      if (!error && !caller_copies && !completion->is_claimed()) results = copy_out(std::move(results), place);
    } catch (const std::exception&) {
      error = runtime::current_error();
    }
    presence.reset();
    ticket.leave_queue();
    error ? completion->fail(error) : completion->succeed({outputs, std::move(results)});
  }

  /// First, so that it goes last: until then the model stays open.
  runtime::Admission::Ticket ticket;
  std::shared_ptr<Completion> completion;
  Outputs::Specs outputs;
  Place place;
  bool caller_copies;
  std::shared_ptr<void> presence;
  std::shared_ptr<void> owner;
};

// The worker has its own working folder and environment.
Recipe recipe_for(const std::filesystem::path& path, LoadOptions options, std::string kind, std::string settings) {
  if (options.hang_timeout <= Duration::zero()) throw InvalidInput("hang_timeout must be more than 0");
  const bool makes_example = std::exchange(options.make_example, nullptr) != nullptr;
  options.progress = options.warn = nullptr;
  for (Tensor& input : options.example) input = Tensor::copy_of(input);
  std::map<std::string, std::string> environment;
  for (const char* name : {"TREADLE_CACHE", "TREADLE_TRACE"}) {
    const std::filesystem::path value = os::environment(name);
    environment[name] = value.empty() ? value : absolute(value);
  }
  if (!options.cache.empty()) options.cache = absolute(options.cache);
  for (auto& plugin : options.plugins) {
    if (exists(plugin)) plugin = absolute(plugin);
  }
  return {absolute(path), os::stamp_of(path),    "", std::move(kind), std::move(settings), std::move(options),
          makes_example,  std::move(environment)};
}

}  // namespace

void set_while_loading(void (*check)()) noexcept { while_loading = check; }

Model load_isolated(const std::filesystem::path& path, const LoadOptions& options, std::string kind,
                    std::string settings) {
  return runtime::guarded_load(path.string(), [&] {
    std::vector<int> cards = runtime::Placement(options).cards;
    for (const int card : cards) {
      if (card >= most_cards) throw ModelError(fmt::format("there is no cuda:{}", card));
    }
    if (cards.empty()) cards.push_back(Place::host);
    const auto model = std::static_pointer_cast<IsolatedModel>(runtime::manage(std::make_unique<IsolatedModel>(
        path, recipe_for(path, options, std::move(kind), std::move(settings)), std::move(cards))));
    runtime::stop_before_statics_of("a worker");
    model->load(options, while_loading);
    return Model(model);
  });
}

IsolatedModel::IsolatedModel(const std::filesystem::path& path, Recipe recipe, std::vector<int> cards)
    : Service(path.filename()),
      file_(os::open_for_reading(path)),
      cards_(std::move(cards)),
      token_(std::uint64_t{std::random_device()()} << 32 | std::random_device()()),
      recipe_(std::move(recipe)) {
  file_.share_with_forks();
  for (const int card : cards_) count_model(card, 1);
}

void IsolatedModel::load(LoadOptions options, void (*while_waiting)()) {
  for (const auto& remote : here().remotes) opened_ = remote->load(options, while_waiting);
  if (recipe_.makes_example) recipe_.options.example = options.example;
  recipe_.makes_example = false;
  recipe_.sources = opened_.sources;
  for (const auto& [file, stamp] : opened_.sources) runtime::SourceWatch::tell(file);
  output_specs_ = std::make_shared<const std::vector<TensorSpec>>(facts().signature.outputs);
}

IsolatedModel::Here& IsolatedModel::here() const {
  return here_.get([&] {
    const auto admission = make_admission(name(), recipe_.options.max_queue);
    if (is_closed_) admission->close();
    Recipe recipe = recipe_;
    recipe.spare_path = os::path_for_others(file_);
    std::vector<std::shared_ptr<Remote>> remotes;
    for (const int card : cards_) {
      if (cards_.size() > 1) recipe.options.devices = {fmt::format("cuda:{}", card)};
      remotes.push_back(std::make_shared<Remote>(card, token_, recipe));
    }
    return Here{admission, std::move(remotes)};
  });
}

const std::shared_ptr<Remote>& IsolatedModel::choose_remote() const {
  return *std::ranges::min_element(here().remotes, {}, &Remote::burden);
}

runtime::Admission::Ticket IsolatedModel::reserve(const Order& order) {
  if (Here& mine = here(); !mine.is_adopted && !mine.is_adopted.exchange(true)) runtime::adopt(*this);
  const std::size_t bytes = runtime::total_bytes(order.inputs);
  return admission().enter(bytes + here().remotes.front()->room_for(bytes), order.options, order.deadline, [] {});
}

Bundler& IsolatedModel::bundler() {
  return bundler_.get([&] {
    // A limit on rows is the user's word on what the model should be given.
    const runtime::Batching batching = recipe_.options.max_batch == 0 ? opened_.batching : runtime::Batching();
    return Bundler(Bundler::for_callers, batching, output_specs_, here().counters,
                   [this](Order& order, bool is_suspect) {
                     return send(*choose_remote(), order, {{.kind = Kind::run, .suspect = is_suspect}}, output_specs_);
                   });
  });
}

void IsolatedModel::admit(Order& order) {
  facts().signature.check_ranges(order.inputs, opened_.batching.input_axes);
  if (!order.ticket) order.ticket = reserve(order);
}

std::shared_ptr<Completion> IsolatedModel::submit(Order order) {
  admit(order);
  if (bundler().wants(order)) return bundler().add(order);
  std::shared_ptr<Completion> completion = send(*choose_remote(), order, {{.kind = Kind::run}}, output_specs_);
  runtime::expire_at(order.deadline, completion);
  return completion;
}

Outputs IsolatedModel::call(Order order) {
  admit(order);
  Remote& remote = *choose_remote();
  order.blocking = true;
  return collect(remote, *send(remote, order, {{.kind = Kind::run}}, output_specs_), order, output_specs_);
}

std::shared_ptr<Completion> IsolatedModel::send(Remote& remote, Order& order, Message how, Outputs::Specs outputs,
                                                std::shared_ptr<void> owner) {
  // The request may end, and the model be closed, while this thread is still handing it over.
  const runtime::Admission::Ticket visit = order.ticket.companion();
  remote.prepare();
  how.header.model = token_;
  how.header.callers = order.callers;
  how.header.priority = order.options.priority;
  how.header.deadline = order.deadline.time_since_epoch().count();
  const std::size_t bytes = runtime::total_bytes(order.inputs);
  Link& link = remote.link();
  Call call = make_call(link.arena(), how.header, order.inputs, remote.room_for(bytes));
  call.message.text = std::move(how.text);
  const bool is_busy = remote.burden() > 4 && !order.options.streaming;
  const Reader reader = !opened_.is_on_card ? Reader::host : is_busy ? Reader::busy_card : Reader::idle_card;
  copy_in(call.message.tensors, order.inputs, reader);

  auto completion = std::make_shared<Completion>(order.internal ? nullptr : here().counters, order.is_counted);
  // Whether a step has changed its sequence's state is known only in the worker.
  if (how.header.kind == Kind::step) std::ignore = completion->begin();
  const auto awaited =
      std::make_shared<Awaited>(Awaited{std::move(order.ticket), completion, std::move(outputs), place_of(order),
                                        order.blocking, remote.presence(), std::move(owner)});
  call.answer = [awaited, &remote, bytes](std::vector<Tensor> results, const std::exception_ptr& error) {
    const std::size_t result_bytes = block_size(results);
    if (!error) remote.note_results(bytes, result_bytes);
    if (error || awaited->caller_copies || (result_bytes <= runtime::quick_bytes && !awaited->place.on_card()))
      return awaited->end(std::move(results), error);
    runtime::helpers().post(
        [awaited, results = std::move(results)]() mutable { awaited->end(std::move(results), nullptr); });
  };
  try {
    const std::uint64_t number = link.send(std::move(call));
    completion->on_end([&link, number, ended = completion.get()] {
      if (ended->error()) link.abandon(number);
    });
  } catch (const std::exception&) {
    completion->fail(runtime::current_error());
    throw;
  }
  return completion;
}

Outputs IsolatedModel::collect(Remote& remote, Completion& completion, const Order& order,
                               const Outputs::Specs& outputs) {
  constexpr Duration brief = std::chrono::milliseconds(2);
  std::atomic<bool>& answers_quickly = here().answers_quickly;
  const bool was_quick = answers_quickly.load(std::memory_order_relaxed);
  const Time start = Clock::now();
  const bool spin = was_quick && os::cores() > 4;
  if (spin) remote.link().listen(completion, std::min(order.deadline, start + brief));
  completion.await(order.deadline, order.options.while_waiting, spin && Clock::now() - start < brief);
  if (const bool is_quick = Clock::now() - start < brief; is_quick != was_quick) answers_quickly = is_quick;
  return {outputs, copy_out(std::move(completion.outputs()).release(), place_of(order))};
}

std::size_t IsolatedModel::appetite(const Order& order) const {
  constexpr std::size_t three_batches = 192;
  return std::min((opened_.is_on_card ? three_batches : 4 * os::cores()) * cards_.size(), affordable(order));
}

void IsolatedModel::warm_up(const std::vector<Shape>& shapes) {
  const runtime::Admission::Ticket visit = admission().visit();
  for (const auto& remote : here().remotes) remote->warm_up(shapes, while_loading);
}

std::string IsolatedModel::describe() const {
  std::string text = name() + (healthy() ? "" : admission().is_closed() ? " (closed)" : " (its worker is not ready)");
  for (const auto& remote : here().remotes) {
    const Report report = remote->report();
    const int process = remote->process();
    text += fmt::format("\n  worker    {}, replaced {} times",
                        process != 0 ? fmt::format("process {}", process) : "none", report.stats.restarts);
    text += report.description.substr(std::min(report.description.size(), report.description.find('\n')));
  }
  return text;
}

Stats IsolatedModel::stats() const {
  Stats stats;
  for (const auto& remote : here().remotes) add(stats, remote->report().stats);
  const runtime::Counters& counters = *here().counters;
  stats.requests = counters.ended;
  stats.failures = counters.failures;
  stats.pending = counters.accepted - stats.requests;
  return stats;
}

bool IsolatedModel::healthy() const {
  return !admission().is_closed() && std::ranges::any_of(here().remotes, &Remote::is_ready);
}

void IsolatedModel::drop(const std::exception_ptr& reason) {
  if (!reason) return;
  if (Bundler* holding = bundler_.find()) holding->flush();
  for (const auto& remote : here().remotes) remote->link().drop(token_, reason);
}

void IsolatedModel::release() {
  if (is_closed_.exchange(true)) return;
  for (const int card : cards_) count_model(card, -1);
  for (const auto& remote : here().remotes) remote->close();
}

}  // namespace treadle::worker
