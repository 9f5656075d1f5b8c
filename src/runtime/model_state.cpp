#include "runtime/model_state.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/bundle.hpp"
#include "runtime/card/card.hpp"
#include "runtime/deadlines.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/split.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

ModelState::ModelState(std::string name, std::vector<std::unique_ptr<Replica>> replicas, LoadOptions options,
                       std::string note)
    : Service(std::move(name)),
      note_(std::move(note)),
      options_(std::move(options)),
      replicas_(std::move(replicas)),
      output_specs_(std::make_shared<const std::vector<TensorSpec>>(facts().signature.outputs)),
      admission_(make_admission(this->name(), options_.max_queue)),
      tuner_(replicas_, options_, [this](Replica& replica, std::vector<TensorView> inputs) {
        return call_on(replica, {.inputs = std::move(inputs), .internal = true}).release();
      }) {
  counters_->tracks = trace::open(this->name());
}

void ModelState::check(const Order& order) const {
  Request scratch;
  std::ignore = route(tuner_.tactics(), replica_for(order), order, scratch);
}

Outputs ModelState::call(Order order) {
  Replica& replica = replica_for(order);
  return call_on(replica, std::move(order));
}

std::shared_ptr<Completion> ModelState::submit(Order order) {
  if (Bundler* bundler = order.is_mapped ? bundler_.find() : nullptr) {
    if (const Tactics& tactics = tuner_.tactics(); tactics.batching && bundler->wants(order)) {
      facts().signature.check_ranges(order.inputs, tactics.batching->input_axes);
      order.ticket = reserve(order);
      return bundler->add(order);
    }
    bundler->flush();
  }
  std::shared_ptr<Completion> completion = start(order, replica_for(order)).completion;
  expire_at(order.deadline, completion);
  return completion;
}

Admission::Ticket ModelState::reserve(const Order& order, std::size_t result_bytes) {
  return admission_->enter(total_bytes(order.inputs) + result_bytes, order.options, order.deadline,
                           [this] { make_room(); });
}

// Searching a full queue holds up its lanes, so a flood of refusals must not do it each time.
void ModelState::make_room() {
  const std::uint64_t failures = counters_->failures;
  if (failures == failures_cleared_) return;
  drop(nullptr);
  failures_cleared_ = failures;
}

void ModelState::await(Completion& completion, const Order& order) {
  if (completion.has_ended()) return;
  // Or it might wait for another map's items.
  if (Bundler* bundler = order.is_mapped ? bundler_.find() : nullptr) bundler->flush();
  const Time start = Clock::now();
  const bool was_quick = answers_quickly_.load(std::memory_order_relaxed);
  completion.await(order.deadline, order.options.while_waiting, was_quick && replicas_.front()->card() != nullptr,
                   order.lends_inputs() && place_of(order).on_card());
  const bool is_quick = Clock::now() - start < std::chrono::milliseconds(2);
  if (is_quick != was_quick) answers_quickly_.store(is_quick, std::memory_order_relaxed);
}

Tensor ModelState::hold(const TensorView& input) const {
  if (!input.place.on_card()) return Tensor::copy_of(input);
  Card& card = Card::get(input.place.card);
  return card.explaining_faults([&] {
    device::Handle memory = card.allocate_for_user(input.bytes(), input.place.stream);
    TensorView copy{.data = memory.get(), .dtype = input.dtype, .shape = input.shape, .place = input.place};
    card.device().copy_tensor(copy, input, input.place.stream);
    return Tensor(std::move(copy), std::move(memory));
  });
}

void ModelState::warm_up(const std::vector<Shape>& shapes) {
  refuse_if_inherited();
  const Admission::Ticket visit = admission_->visit();
  tuner_.warm_up(shapes);
}

void ModelState::tune() {
  const std::shared_ptr<void> forget(nullptr, [this](void*) { options_.progress = options_.warn = nullptr; });
  tuner_.start();
  counters_->loaded = Clock::now();
  set_up_bundles();
}

// Not where a trace must show each request, or a bundle would not fit a batch or would fill the queue.
void ModelState::set_up_bundles() {
  const Tactics& tactics = tuner_.tactics();
  const bool has_room = tactics.most_rows >= Bundle::enough_rows &&
                        std::cmp_greater_equal(admission_->most_requests(), 2 * Bundle::enough_rows);
  if (!tactics.merge || !has_room || counters_->tracks) return;
  std::ignore = bundler_.get([&] {
    return Bundler(Bundler::for_maps, batching(), output_specs_, counters_, [this](Order& order, bool) {
      order.options.streaming = true;
      return start(order, replica_for(order)).completion;
    });
  });
}

std::string ModelState::describe() const {
  std::string text = name() + (healthy()                                   ? ""
                               : admission_->is_closed() || is_inherited() ? " (closed)"
                                                                           : " (its card is lost)");
  text += fmt::format("\n  back end  {}\n", facts().backend);
  if (!note_.empty()) text += fmt::format("  note      {}\n", note_);
  for (const TensorSpec& spec : facts().signature.inputs) text += fmt::format("  input     {}\n", to_text(spec));
  for (const TensorSpec& spec : facts().signature.outputs) text += fmt::format("  output    {}\n", to_text(spec));
  text += tuner_.describe();
  if (!is_inherited()) {
    for (const auto& replica : replicas_) text += replica->describe();
  }
  text.pop_back();
  return text;
}

Stats ModelState::stats() const {
  refuse_if_inherited();
  const Counters& counters = *counters_;
  Stats stats{.requests = counters.ended,
              .failures = counters.failures,
              .rows = counters.rows,
              .graph_hits = counters.graph_hits,
              .queue_seconds = to_seconds(Duration(counters.queue_nanoseconds)),
              .run_seconds = to_seconds(Duration(counters.run_nanoseconds)),
              .busy_seconds = to_seconds(counters.busy.total())};
  std::ranges::copy(counters.batch_sizes, stats.batch_sizes.begin());
  for (const std::uint64_t count : stats.batch_sizes) stats.batches += count;
  stats.busy_share = std::min(1.0, stats.busy_seconds / to_seconds(Clock::now() - counters.loaded));
  // Batches still in flight count as busy time, and not yet as run time.
  if (stats.busy_seconds > 0) stats.overlap = std::max(1.0, stats.run_seconds / stats.busy_seconds);
  stats.pending = counters.accepted - stats.requests;
  for (const auto& replica : replicas_) replica->add_memory_to(stats);
  return stats;
}

bool ModelState::healthy() const {
  if (is_inherited() || admission_->is_closed()) return false;
  return std::ranges::any_of(
      replicas_, [](const auto& replica) { return replica->card() == nullptr || !replica->card()->check_health(); });
}

bool ModelState::is_running() const {
  return std::ranges::any_of(replicas_, [](const auto& replica) { return replica->load() > 0; });
}

std::size_t ModelState::appetite(const Order& order) const {
  const Tactics& tactics = tuner_.tactics();
  const bool on_card = replicas_.front()->card() != nullptr;
  const std::int64_t rows = tactics.batching ? std::max<std::int64_t>(1, tactics.batching->rows_in(order.inputs)) : 1;
  const std::int64_t lanes = on_card ? 16 : replicas_.front()->batch_lanes();
  const auto requests = static_cast<std::size_t>(std::max(2 * lanes, tactics.merge ? 3 * tactics.most_rows / rows : 0));
  return std::min(requests * replicas_.size(), affordable(order));
}

Batching ModelState::batching() const { return tuner_.tactics().batching.value_or(Batching()); }

void ModelState::drop(const std::exception_ptr& reason) {
  if (Bundler* bundler = reason ? bundler_.find() : nullptr) bundler->flush();
  for (const auto& replica : replicas_) replica->drop_queued(reason);
}

void ModelState::release() {
  for (const auto& replica : replicas_) replica->release();
  if (counters_->tracks) trace::flush();
}

Replica& ModelState::replica_for(const Order& order) const {
  int card = Place::host;
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    const int here = order.inputs[i].place.card;
    if (here == Place::host) continue;
    const std::string& name = facts().signature.inputs[i].name;
    if (facts().signature.is_shape_tensor(i))
      throw InvalidInput(fmt::format("input '{}' gives a shape, and so must be in host memory", name));
    if (card != Place::host && card != here)
      throw InvalidInput(fmt::format("input '{}' is on cuda:{}, and another on cuda:{}", name, here, card));
    card = here;
  }
  Replica* best = nullptr;
  const auto burden = [](const Replica& replica) {
    return std::pair{replica.card() != nullptr && replica.card()->fault(), replica.load()};
  };
  for (const auto& replica : replicas_) {
    if (card != Place::host && (replica->card() == nullptr || replica->card()->device().ordinal() != card)) continue;
    if (best == nullptr || burden(*replica) < burden(*best)) best = replica.get();
  }
  if (best == nullptr) {
    throw InvalidInput(fmt::format("an input is on cuda:{}, and {} runs on {}; move it there", card, this->name(),
                                   replicas_.front()->card() == nullptr ? "the CPU" : "another card"));
  }
  return *best;
}

ModelState::Started ModelState::start(Order& order, Replica& replica) {
  // The request may end, and the model be closed, while this thread is still handing it over.
  const Admission::Ticket visit = order.ticket && !is_exiting() ? order.ticket.companion() : admission_->visit();
  const Tactics& tactics = tuner_.tactics();
  // A later trial may have withdrawn batching since the bundle was made.
  if (order.callers > 1 && !tactics.batching) throw ModelError("the model's requests may not share a batch");
  auto request = std::make_unique<Request>();
  request->delivery = {.card = replica.card(), .place = place_of(order), .as_staged = order.pinned.owner != nullptr};
  request->pinned = order.pinned;
  if (const std::int64_t part_rows = route(tactics, replica, order, *request)) {
    // Its parts would each wait for room.
    if (!order.options.wait && !order.ticket) order.ticket = reserve(order);
    // Outputs that stay on a card can only be joined if all the parts ran there.
    const auto submit_part = [&](Order part) {
      return start(part, part.keep.empty() ? replica_for(part) : replica).completion;
    };
    return {split(order, *tactics.batching, part_rows, output_specs_, visit, submit_part)};
  }
  if (order.ticket) {
    request->ticket = std::move(order.ticket);
  } else {
    request->ticket =
        order.internal
            ? visit.companion()
            : reserve(order, request->prepared != nullptr ? request->prepared->result_bytes * request->rows : 0);
  }

  if (owns_process() && request->prepared == nullptr && !order.internal) capture_if_common(*request);
  Started started{std::make_shared<Completion>(order.internal ? nullptr : counters_, order.is_counted)};
  if (request->is_worth_a_trial && tuner_.claim_retry()) retry_trial_after(*started.completion, order, visit);
  if (order.blocking) started.delivery = request->delivery;
  request->completion = started.completion;
  request->caller_delivers = order.blocking;
  request->is_streamed = order.options.streaming && !order.blocking;
  request->output_specs = output_specs_;
  request->keep = order.keep;
  request->callers = order.callers;
  request->priority = order.options.priority;
  request->deadline = order.deadline;
  request->arrival = Clock::now();
  if (counters_->tracks && !order.internal) {
    request->journey = std::make_shared<trace::Journey>(counters_->tracks, request->arrival);
    if (order.blocking) order.journey = request->journey;
  }
  request->progress = order.progress;
  if (request->progress) *request->progress = Progress::queued;
  request->memory.reserve(4);
  request->memory.push_back(replica.presence());
  try {
    replica.accept(request, order);
  } catch (const std::exception&) {
    started.completion->fail(current_error());
    throw;
  }
  return started;
}

Outputs ModelState::call_on(Replica& replica, Order order) {
  order.blocking = true;
  const Started started = start(order, replica);
  await(*started.completion, order);
  Outputs& outputs = started.completion->outputs();
  return started.delivery ? (*started.delivery)(output_specs_, std::move(outputs).release()) : std::move(outputs);
}

void ModelState::capture_if_common(const Request& request) {
  if (card() == nullptr || !options_.graphs || census_.is_finished()) return;
  if (!census_.count(shape_key(facts().signature, request.inputs, request.batching))) return;
  std::vector<Shape> shapes;
  shapes.reserve(request.inputs.size());
  for (const TensorView& input : request.inputs) shapes.push_back(input.shape);
  chores().post([this, shapes, visit = request.ticket.companion()] {
    try {
      tuner_.warm_up(shapes);
    } catch (const std::exception&) {
      card()->check_health();  // Otherwise the shape goes on running without graphs.
    }
    census_.prepared();
  });
}

// Only a request that the model has answered is known to be valid.
void ModelState::retry_trial_after(Completion& completion, const Order& order, const Admission::Ticket& ticket) {
  std::vector<Tensor> copies;
  Pattern pattern = with_rows(order.inputs, {}, 1);
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (!order.inputs[i].place.on_card() && pattern[i].size() > 0)
      pattern[i] = copies.emplace_back(Tensor::copy_of(order.inputs[i]));
  }
  completion.on_end([this, &completion, pattern, copies, visit = ticket.companion()] {
    if (completion.error()) return tuner_.forgo_retry();
    chores().post([this, pattern, copies, visit = visit.companion()] { tuner_.retry(pattern); });
  });
}

}  // namespace treadle::runtime
