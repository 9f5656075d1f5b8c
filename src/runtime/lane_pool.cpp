#include "runtime/lane_pool.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

namespace {

thread_local const LanePool* running_here = nullptr;

}  // namespace

bool LanePool::is_running_here() const noexcept { return running_here == this; }

LanePool::LanePool(int lanes, MakeLane make_lane, HasRoom has_room)
    : make_lane_(std::move(make_lane)), has_room_(std::move(has_room)), scheduler_(lanes, false), slots_(lanes) {}

void LanePool::add(std::unique_ptr<Request> request) {
  const Time now = Clock::now();
  if (request->journey) request->journey->queued = now;
  std::unique_lock lock(mutex_);
  scheduler_.add(std::move(request), now);
  dispatch(std::move(lock), now);
}

bool LanePool::try_run_here(std::unique_ptr<Request>& request) {
  schedule::Batch batch{.rows = request->rows};
  {
    const std::scoped_lock lock(mutex_);
    if (starved_ > 0) return false;
    const std::optional<int> lane = scheduler_.claim(*request, request->arrival);
    if (!lane) return false;
    batch.lane = *lane;
    slots_[*lane].busy = true;
  }
  batch.jobs.push_back(std::move(request));
  const ServingScope serving;
  execute(std::move(batch), true);
  return true;
}

void LanePool::drop_queued(const std::exception_ptr& reason) {
  schedule::Jobs dropped;
  {
    const std::scoped_lock lock(mutex_);
    scheduler_.remove(!reason, dropped);
  }
  finish_dropped(dropped, reason);
}

void LanePool::trim() {
  const std::scoped_lock turn(trimming_);
  std::vector<std::unique_ptr<BlockingLane>> idle;  // Freed after the next lock is let go.
  const std::scoped_lock lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.busy || !slot.lane) continue;
    idle.push_back(std::move(slot.lane));
    slot.has_run = false;
  }
}

void LanePool::release() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  for (Slot& slot : slots_) {
    slot.called.set();
    if (slot.thread.joinable()) slot.thread.join();
  }
  trim();
}

void LanePool::dispatch(std::unique_lock<os::BriefMutex> lock, Time now) {
  schedule::Jobs dropped;
  std::vector<Slot*> called;
  schedule::Jobs threadless;
  std::exception_ptr shortage;
  if (has_room_) scheduler_.keep_to(usable_lanes());
  while (std::optional<schedule::Batch> batch = starved_ == 0 ? scheduler_.next(now, dropped) : std::nullopt) {
    Slot& slot = slots_[batch->lane];
    try {
      if (!slot.thread.joinable()) slot.thread = os::start_thread("treadle-lane", [this, &slot] { serve(slot); });
    } catch (const OutOfMemory&) {
      shortage = std::current_exception();
      scheduler_.finish(batch->lane, now);
      threadless.append_range(std::views::as_rvalue(batch->jobs));
      continue;
    }
    slot.busy = true;
    slot.batch = std::move(batch);
    called.push_back(&slot);
  }
  lock.unlock();
  for (Slot* slot : called) slot->called.set();
  finish_dropped(dropped);
  finish_dropped(threadless, shortage);
}

int LanePool::usable_lanes() const {
  const auto made = static_cast<int>(std::ranges::count(slots_, true, &Slot::has_run));
  int usable = size();
  while (usable > std::max(made, 1) && !has_room_(usable - made)) --usable;
  return usable;
}

void LanePool::serve(Slot& slot) {
  const ServingScope serving;
  while (true) {
    slot.called.wait();
    slot.called.clear();
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    std::optional<schedule::Batch> batch = std::exchange(slot.batch, std::nullopt);
    lock.unlock();
    if (batch) execute(std::move(*batch), false);
  }
}

void LanePool::execute(schedule::Batch batch, bool for_this_thread) {
  Slot& slot = slots_[batch.lane];
  const Requests requests = batch.jobs;
  trace::Run run = begin_run(batch, Clock::now());
  const LanePool* const outer = std::exchange(running_here, this);
  std::vector<std::exception_ptr> errors(requests.size(), attempt(slot, requests, for_this_thread));
  if (errors.front() && requests.size() > 1) {
    // Only the request that made the batch fail may fail.
    for (std::size_t i = 0; i < requests.size(); ++i) errors[i] = attempt(slot, requests.subspan(i, 1), false);
  }
  running_here = outer;
  const Time ended = run.ended = Clock::now();
  if (!errors.back()) run.on_card = slot.lane->last_card_times();
  end_run(batch, run);

  std::unique_lock lock(mutex_);
  slot.busy = false;
  slot.has_run = slot.lane != nullptr;
  scheduler_.finish(batch.lane, ended);
  dispatch(std::move(lock), ended);
  for (std::size_t i = 0; i < errors.size(); ++i) finish(std::move(batch.jobs[i]), errors[i]);
}

std::exception_ptr LanePool::attempt(Slot& slot, Requests requests, bool for_this_thread) noexcept {
  try {
    try {
      run_on(slot, requests);
    } catch (const OutOfMemory&) {
      if (!run_with_all_memory(slot, requests)) throw;
    }
    return nullptr;
  } catch (const std::exception&) {
    return current_error();
  } catch (...) {
    // Such as an interrupt, which is meant for the thread that it struck.
    return for_this_thread ? std::current_exception() : current_error();
  }
}

// Lanes keep the memory of their earlier batches, which may be all that this one lacks. False if nobody wants it
// any more.
bool LanePool::run_with_all_memory(Slot& slot, Requests requests) {
  slot.lane.reset();
  const auto busy_lanes = [&] { return std::ranges::count(slots_, true, &Slot::busy); };
  std::unique_lock lock(mutex_);
  slot.has_run = false;
  ++starved_;
  lock.unlock();
  const std::scoped_lock turn(starved_turn_);
  const std::shared_ptr<void> fed(nullptr, [this](void*) {
    const std::scoped_lock leaving(mutex_);
    --starved_;
  });
  const auto others_are_running = [&] {
    const std::scoped_lock looking(mutex_);
    return busy_lanes() > starved_;
  };
  for (; others_are_running(); std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    if (is_exiting() || std::ranges::all_of(requests, &schedule::Job::is_abandoned)) return false;
  }
  trim();
  run_on(slot, requests);
  return true;
}

void LanePool::run_on(Slot& slot, Requests requests) {
  if (!slot.lane) slot.lane = make_lane_();
  slot.lane->run(requests);
}

}  // namespace treadle::runtime
