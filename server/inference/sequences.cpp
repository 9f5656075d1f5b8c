#include "inference/sequences.hpp"

#include <vector>

#include "net/loop.hpp"

namespace treadle::server {

std::optional<Sequences::Open> Sequences::continued_by(const Request& request) const {
  if (request.sequence.index() == 0 || request.sequence_start) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find({request.model, request.version, request.sequence});
  return found == open_.end() ? std::nullopt : std::optional(found->second);
}

Sequences::Open Sequences::started_by(const Request& request, const Served& latest) const {
  if (request.sequence.index() == 0) {
    refuse(Code::invalid, "inference request to model '{}' must specify a non-zero or non-empty correlation ID",
           request.model);
  }
  if (!request.sequence_start) {
    refuse(Code::invalid,
           "inference request to model '{}' must specify the START flag on the first request of the sequence; "
           "a sequence also ends when idle for {} s",
           request.model, latest->face.sequences->idle_seconds);
  }
  if (const std::scoped_lock lock(mutex_);
      open_.size() >= most_ && !open_.contains({request.model, request.version, request.sequence})) {
    refuse(Code::overloaded, "{} sequences are open", most_);
  }
  const auto& state = latest->face.sequences->state;
  return {latest, state.empty() ? std::nullopt : std::optional(latest->model.sequence(state))};
}

void Sequences::stepped(const Request& request, Open open) {
  open.used = seconds_now();
  const std::scoped_lock lock(mutex_);
  const auto place = open_.try_emplace({request.model, request.version, request.sequence}).first;
  // What was there is released after the lock is.
  std::swap(place->second, open);
  if (request.sequence_end) open_.erase(place);
}

void Sequences::expire() {
  const double now = seconds_now();
  std::vector<Open> ended;
  const std::scoped_lock lock(mutex_);
  for (auto next = open_.begin(); next != open_.end();) {
    Open& open = (next++)->second;
    if (open.last) {
      open.used = now;
      if (open.last->ready()) open.last.reset();
    } else if (now - open.used > open.served->face.sequences->idle_seconds) {
      ended.push_back(std::move(open));
      open_.erase(std::prev(next));
    }
  }
}

void Sequences::end_all_of(const std::string& model) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) { return std::get<0>(entry.first) == model; });
}

}  // namespace treadle::server
