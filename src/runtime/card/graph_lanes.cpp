#include "runtime/card/graph_lanes.hpp"

#include <algorithm>
#include <thread>

#include "runtime/task_queue.hpp"

namespace treadle::runtime {

GraphLanes::GraphLanes(Card& card, int most_lanes)
    : card_(card),
      scheduler_(most_lanes, true),
      slots_(most_lanes),
      departing_(card, [&card](std::unique_ptr<Request> request) { finish(std::move(request), card.fault()); }) {}

bool GraphLanes::add(std::unique_ptr<Request>& request) {
  const Time now = Clock::now();
  if (request->journey) request->journey->queued = now;
  // A launch takes as long as all the rest of sending a small request, and the dispatcher is awake.
  const bool leaves_launch = request->is_streamed && !idle_;
  {
    const std::scoped_lock lock(mutex_);
    if (lent_ || request->prepared->withdrawn) return false;
    scheduler_.add(std::move(request), now);
    idle_ = false;
    if (leaves_launch) due_ = Time::min();
  }
  if (!leaves_launch) start_next(now);
  card_.dispatcher().notify();
  return true;
}

Dispatcher::Activity GraphLanes::poll(Time now) {
  const Dispatcher::Activity departures = departing_.poll();
  if (idle_) return departures;
  const std::exception_ptr fault = card_.fault();
  if (fault) drop_queued(fault);
  bool progressed = false;
  for (std::size_t lane = 0; lane < slots_.size(); ++lane) {
    const std::int64_t awaited = slots_[lane].awaited;
    if (awaited < 0) continue;
    const bool ended = lanes_[lane]->has_ended(static_cast<std::uint32_t>(awaited));
    if (!ended && !fault) continue;
    // A caller may be launching there, and be held up in the driver. No other lane or model waits for that.
    std::unique_lock lock(slots_[lane].mutex, std::try_to_lock);
    if (!lock) continue;
    land(slots_[lane], std::move(lock), now, ended ? nullptr : fault);
    progressed = true;
  }
  while (now >= due_.load() && start_next(now)) progressed = true;
  return progressed ? Dispatcher::Activity::progressed : std::max(departures, Dispatcher::Activity::waiting);
}

void GraphLanes::drop_queued(const std::exception_ptr& reason) {
  schedule::Jobs dropped;
  {
    const std::scoped_lock lock(mutex_);
    scheduler_.remove(!reason, dropped);
    idle_ = scheduler_.is_idle();
    due_ = Time::min();
  }
  finish_dropped(dropped, reason);
}

std::vector<std::unique_ptr<CardLane>>& GraphLanes::lend() {
  {
    const std::scoped_lock lock(mutex_);
    lent_ = true;
  }
  while (!idle_) std::this_thread::sleep_for(std::chrono::microseconds(200));
  lanes_.resize(slots_.size());
  return lanes_;
}

void GraphLanes::resume() {
  const std::scoped_lock lock(mutex_);
  lent_ = false;
}

bool GraphLanes::start_next(Time now) {
  schedule::Jobs dropped;
  std::unique_lock lock(mutex_);
  std::optional<schedule::Batch> batch = scheduler_.next(now, dropped);
  due_ = batch ? Time::min() : scheduler_.wake_time();
  idle_ = scheduler_.is_idle();
  lock.unlock();
  if (batch) launch(std::move(*batch), now);
  finish_dropped(dropped);
  return batch.has_value();
}

void GraphLanes::launch(schedule::Batch batch, Time now) {
  const auto& graphs = static_cast<const Graphs&>(*as_request(batch.jobs.front()).prepared);
  const CardLane::Recording& recording = graphs.recordings.lower_bound(batch.rows)->second[batch.lane];
  Slot& slot = slots_[batch.lane];
  try {
    const std::scoped_lock lock(slot.mutex);
    const std::uint32_t number = lanes_[batch.lane]->launch(recording, batch.jobs);
    const trace::Run run = begin_run(batch, now);
    slot.flights.push_back({std::move(batch), &recording.stage, number, run});
    slot.awaited = slot.flights.front().number;
  } catch (const std::exception&) {
    const std::exception_ptr fault = card_.check_health();
    end(std::move(batch), now, fault ? fault : current_error());
  }
}

void GraphLanes::land(Slot& slot, std::unique_lock<os::BriefMutex> lock, Time now, const std::exception_ptr& error) {
  Flight flight = std::move(slot.flights.front());
  slot.flights.pop_front();
  slot.awaited = slot.flights.empty() ? -1 : std::int64_t{slot.flights.front().number};
  lock.unlock();

  trace::Run& run = flight.run;
  run.replayed = true;
  // A batch that was queued behind another waited until that ended.
  run.started = std::max(run.started, slot.last_landing);
  if (!error) {
    run.on_card = lanes_[run.lane]->card_times(flight.number);
    CardLane::mark_suspects(*flight.stage, flight.number, flight.batch.jobs);
  }
  // The card's times are placed by this one, which must therefore come after them; `now` may not.
  run.ended = slot.last_landing = run.on_card.ended != 0 ? Clock::now() : std::max(now, run.started);
  end_run(flight.batch, run);
  end(std::move(flight.batch), now, error);
}

void GraphLanes::end(schedule::Batch batch, Time now, const std::exception_ptr& error) {
  {
    const std::scoped_lock lock(mutex_);
    scheduler_.finish(batch.lane, now);
    idle_ = scheduler_.is_idle();
    due_ = Time::min();
  }
  // The card first, and then the callers: waking a batch of them takes far longer than a launch.
  if (!error && batch.jobs.size() > 1) start_next(now);
  // Helpers wake most of a large batch, so that the dispatcher is soon free for those who are back first.
  constexpr std::ptrdiff_t least_share = 12;
  const std::ptrdiff_t share = std::max(least_share, std::ssize(batch.jobs) / 4);
  while (os::cores() > 4 && std::ssize(batch.jobs) >= 2 * share) {
    schedule::Jobs jobs(std::move_iterator(batch.jobs.end() - share), std::move_iterator(batch.jobs.end()));
    batch.jobs.erase(batch.jobs.end() - share, batch.jobs.end());
    Admission::Ticket visit = as_request(jobs.front()).ticket.companion();
    helpers().post([this, visit = std::move(visit), error, jobs = std::move(jobs)] mutable {
      for (auto& job : jobs) hand_back(std::move(job), error);
    });
  }
  for (auto& job : batch.jobs) hand_back(std::move(job), error);
}

void GraphLanes::hand_back(std::unique_ptr<schedule::Job> job, const std::exception_ptr& error) {
  Request& request = as_request(job);
  if (error || !request.download.from) return finish(std::move(job), error);
  try {
    const auto& block = request.download;
    request.transfers.push_back(
        card_.explaining_faults([&] { return card_.send(device::Memory::pinned, block.to, block.from, block.bytes); }));
  } catch (const std::exception&) {
    return finish(std::move(job), current_error());
  }
  departing_.add(std::unique_ptr<Request>(static_cast<Request*>(job.release())));
}

}  // namespace treadle::runtime
