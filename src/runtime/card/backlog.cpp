#include "runtime/card/backlog.hpp"

#include <algorithm>

#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

constexpr std::size_t most_bytes_ahead = std::size_t{512} << 20;
// Under a memory limit that leaves room for fewer requests, waiting would keep batches from filling.
constexpr std::size_t enough_ahead = 128;

}  // namespace

void Backlog::add(std::unique_ptr<Request>& request, PinnedInputs inputs, Traffic traffic) {
  const std::size_t bytes = (goes_by_copy_engine(inputs.bytes, traffic) ? inputs.bytes : 0) +
                            (goes_by_copy_engine(request->download.bytes, traffic) ? request->download.bytes : 0);
  if (bytes > 0 && bytes <= room()) {
    std::unique_lock lock(mutex_);
    if (waiting_.empty() && make_room(bytes)) {
      lock.unlock();
      set_off(*request, inputs, bytes, traffic);
    } else if (request->priority == 0 && room() >= std::min(most_bytes_ahead, enough_ahead * bytes)) {
      // Other priorities do without, so that the scheduler sees them at once.
      Waiting& waiting = waiting_.emplace_back();
      waiting = {std::move(request), std::move(inputs), bytes};
      any_ = true;
      lock.unlock();
      return card_.dispatcher().notify();
    }
  }
  inputs = {};  // A lender has its memory back before the request ends.
  next_(std::move(request));
}

Dispatcher::Activity Backlog::poll() {
  if (!any_) return Dispatcher::Activity::idle;
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) return Dispatcher::Activity::idle;
  Waiting& front = waiting_.front();
  const bool does_without = front.request->is_abandoned() || front.bytes > room();
  if (!does_without && !make_room(front.bytes)) return Dispatcher::Activity::waiting;
  Waiting next = std::move(front);
  waiting_.pop_front();
  any_ = !waiting_.empty();
  lock.unlock();
  try {
    if (!does_without) set_off(*next.request, next.inputs, next.bytes, Traffic::heavy);
  } catch (const std::exception&) {
    card_.check_health();  // Unless the card is lost, lanes can still reach the pinned memory themselves.
  }
  next.inputs = {};
  next_(std::move(next.request));
  return Dispatcher::Activity::progressed;
}

schedule::Jobs Backlog::take(bool only_abandoned) {
  schedule::Jobs jobs;
  const std::scoped_lock lock(mutex_);
  for (Waiting& waiting : waiting_) {
    if (!only_abandoned || waiting.request->is_abandoned()) jobs.push_back(std::move(waiting.request));
  }
  std::erase_if(waiting_, [](const Waiting& waiting) { return !waiting.request; });
  any_ = !waiting_.empty();
  return jobs;
}

std::size_t Backlog::room() const { return std::min(most_bytes_ahead, budget_.left()); }

bool Backlog::make_room(std::size_t bytes) {
  if (bytes_ahead_ + bytes > room()) return false;
  bytes_ahead_ += bytes;
  return true;
}

void Backlog::set_off(Request& request, const PinnedInputs& inputs, std::size_t bytes, Traffic traffic) {
  request.memory.push_back(std::shared_ptr<void>(nullptr, [this, bytes](void*) { bytes_ahead_ -= bytes; }));
  try {
    upload_inputs(card_, signature_, inputs, traffic, request);
    divert_results(card_, traffic, request);
  } catch (const OutOfMemory&) {
    return;  // On a full card, lanes reach the pinned memory themselves.
  }
}

}  // namespace treadle::runtime
