#include "runtime/request.hpp"

#include <algorithm>
#include <bit>
#include <new>
#include <system_error>
#include <utility>

#include "os/process.hpp"
#include "runtime/card/card.hpp"
#include "runtime/replica.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

bool is_quick_to_deliver(const Request& request) {
  const bool is_cut = request.delivery.padding != nullptr;
  if (request.delivery.card == nullptr) return true;  // On the host, this is a lane's thread and no dispatcher.
  if (request.delivery.as_staged && !is_cut) return true;
  std::size_t bytes = 0;
  for (const Tensor& result : request.results) {
    if (result.place().on_card() && is_cut) return false;
    if (!result.place().on_card()) bytes += result.bytes();
  }
  return bytes <= quick_bytes;
}

void end(Request& request, Outputs outputs, std::exception_ptr error) {
  request.memory.clear();
  request.ticket.leave_queue();
  if (!request.completion->claim()) return;
  request.completion->leave_behind(std::move(request.inputs));
  request.completion->publish(std::move(outputs), std::move(error));
}

void deliver(Request& request) {
  try {
    end(request, request.delivery(request.output_specs, std::move(request.results)), nullptr);
  } catch (const std::exception&) {
    end(request, {}, current_error());
  }
}

void hand_over(std::unique_ptr<schedule::Job> job) {
  Request& request = as_request(job);
  if (request.caller_delivers) {
    end(request, {nullptr, std::move(request.results)}, nullptr);
  } else if (helpers().is_served_here() || is_quick_to_deliver(request)) {
    deliver(request);
  } else {
    helpers().post([job = std::move(job)] { deliver(as_request(job)); });
  }
}

void rerun_alone(std::unique_ptr<schedule::Job> job) {
  Request& request = as_request(job);
  request.is_suspect = false;
  request.is_rerun = true;
  request.key.clear();
  request.most_rows = 0;
  // The request may end, and the model be closed, while this thread is still handing it over.
  const Admission::Ticket visit = request.ticket.companion();
  request.queue->enqueue(std::unique_ptr<Request>(static_cast<Request*>(job.release())));
}

Counters* counters_of(const schedule::Batch& batch) { return as_request(batch.jobs.front()).completion->counters(); }

}  // namespace

Place place_of(const Order& order) noexcept {
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    if (order.inputs[i].place.on_card() && (order.resident.empty() || !order.resident[i])) return order.inputs[i].place;
  }
  return {};
}

Outputs Delivery::operator()(const Outputs::Specs& specs, std::vector<Tensor> results) const {
  for (std::size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i];
    const TensorView wanted = padding != nullptr ? padding->cut(i, result, length) : result.view();
    const bool is_cut = wanted.shape != result.shape();
    if (result.place().on_card()) {
      if (is_cut) result = card->concatenate(std::span(&wanted, 1), no_axis, result.place());
    } else if (is_cut || (card != nullptr && !as_staged)) {
      result = Tensor::copy_of(wanted);
    }
  }
  return {specs, std::move(results)};
}

void Request::use(const Prepared* shape) noexcept {
  prepared = shape;
  costs = shape != nullptr ? &shape->costs : nullptr;
}

void finish(std::unique_ptr<schedule::Job> job, const std::exception_ptr& error) {
  Request& request = as_request(job);
  if (error || request.is_abandoned()) return end(request, {}, error);
  (request.is_suspect ? rerun_alone : hand_over)(std::move(job));
}

void finish_dropped(schedule::Jobs& dropped, const std::exception_ptr& reason) {
  for (const auto& job : dropped) {
    Request& request = as_request(job);
    request.ticket.leave_queue();
    if (reason) request.completion->fail(reason);
    request.completion->expire();
  }
  dropped.clear();
}

trace::Run begin_run(const schedule::Batch& batch, Time now) {
  trace::Run run{.lane = batch.lane, .rows = batch.rows, .launched = now, .started = now};
  Counters* counters = counters_of(batch);
  if (counters == nullptr) return run;
  counters->busy.enter(now);
  if (!counters->tracks) return run;
  if (const Card* card = as_request(batch.jobs.front()).delivery.card) run.card = card->device().ordinal();
  trace::begin(*counters->tracks, run);
  return run;
}

void end_run(const schedule::Batch& batch, const trace::Run& run) {
  Counters* counters = counters_of(batch);
  if (counters == nullptr) return;
  Duration queued{};
  for (const auto& job : batch.jobs) {
    queued += (std::max(run.started, job->arrival) - job->arrival) * as_request(job).callers;
    if (trace::Journey* journey = as_request(job).journey.get()) {
      journey->started = run.started;
      journey->ended = run.ended;
    }
  }
  const std::size_t size_class = std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(batch.rows, 1) - 1));
  ++counters->batch_sizes[std::min(size_class, counters->batch_sizes.size() - 1)];
  if (run.replayed) ++counters->graph_hits;
  counters->rows += batch.rows;
  counters->queue_nanoseconds += queued.count();
  counters->run_nanoseconds += (run.ended - run.started).count();
  counters->busy.leave(run.ended);
  if (counters->tracks) trace::end(counters->tracks, run);
}

std::exception_ptr current_error() {
  try {
    throw;
  } catch (const Error&) {
    return std::current_exception();
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(OutOfMemory("the host is out of memory", 0));
  } catch (const std::system_error& error) {
    // As `std::async` says that it got no thread.
    if (error.code() == std::errc::resource_unavailable_try_again)
      return std::make_exception_ptr(OutOfMemory(os::no_more_threads, 0));
    return std::make_exception_ptr(ModelError(error.what()));
  } catch (const std::exception& error) {
    return std::make_exception_ptr(ModelError(error.what()));
  } catch (...) {
    return std::make_exception_ptr(ModelError("the model threw something that is not a std::exception"));
  }
}

}  // namespace treadle::runtime
