#include "runtime/card/waitlist.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "treadle/errors.hpp"

namespace treadle::runtime {

void Waitlist::add(std::unique_ptr<Request> request) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(request));
    any_ = true;
  }
  card_.dispatcher().notify();
}

Dispatcher::Activity Waitlist::poll() {
  if (!any_) return Dispatcher::Activity::idle;
  std::vector<std::unique_ptr<Request>> ready;
  {
    const std::scoped_lock lock(mutex_);
    behind_.clear();
    for (auto& request : waiting_) {
      std::erase_if(request->transfers, [&](const auto& transfer) { return has_ended(*transfer); });
      if (request->transfers.empty() || request->is_abandoned()) ready.push_back(std::move(request));
    }
    std::erase(waiting_, nullptr);
    any_ = !waiting_.empty();
  }
  for (auto& request : ready) next_(std::move(request));
  return ready.empty() ? Dispatcher::Activity::waiting : Dispatcher::Activity::progressed;
}

schedule::Jobs Waitlist::take_all() {
  schedule::Jobs jobs;
  const std::scoped_lock lock(mutex_);
  jobs.append_range(std::views::as_rvalue(std::exchange(waiting_, {})));
  return jobs;
}

bool Waitlist::has_ended(Transfer& transfer) {
  // One stream's work ends in order, so behind a transfer that has not, there is no need to ask.
  if (std::ranges::contains(behind_, transfer.stream)) return false;
  try {
    transfer.ended = card_.device().has_reached(transfer.event.get());
  } catch (const Error&) {
    return card_.check_health() != nullptr;
  }
  if (!transfer.ended) behind_.push_back(transfer.stream);
  return transfer.ended;
}

}  // namespace treadle::runtime
