#include "schedule/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace treadle::schedule {
namespace {

using namespace std::chrono_literals;

Time rank(const Job& job) { return job.arrival - Scheduler::head_start * std::clamp(job.priority, -1000, 1000); }

bool is_hopeless(const Job& job, Time now) {
  if (job.deadline == never) return false;
  const double least_seconds = job.costs != nullptr ? job.costs->holding(job.rows).seconds.front() : 0;
  return now + from_seconds(least_seconds) > job.deadline;
}

// The rows of the longest run of whole jobs, from the front, that fits `most_rows`. The first job always counts.
std::int64_t rows_within(const std::deque<std::unique_ptr<Job>>& queue, std::int64_t most_rows) {
  std::int64_t rows = 0;
  for (const auto& job : queue) {
    if (rows > 0 && rows + job->rows > most_rows) break;
    rows += job->rows;
  }
  return rows;
}

// Between two sizes: fill the smaller, or leave part of the larger empty, whichever serves more rows a second.
std::int64_t rounded(const Costs& costs, std::int64_t rows, int lanes) {
  const Costs::Size& above = costs.holding(rows);
  if (above.rows <= rows || &above == &costs.sizes.front()) return rows;
  const Costs::Size& below = *std::prev(&above);
  lanes = std::min(lanes, above.lanes());
  return static_cast<double>(rows * lanes) / above.seconds_with(lanes) >= below.rate(lanes) ? rows : below.rows;
}

}  // namespace

void Scheduler::add(std::unique_ptr<Job> job, Time now) {
  rows_present_ += job->rows;
  note_demand(rows_present_, now);
  Queue& queue = queues_[job->key];
  auto place = queue.end();
  while (place != queue.begin() && rank(**std::prev(place)) > rank(*job)) --place;
  queue.insert(place, std::move(job));
}

std::optional<Batch> Scheduler::next(Time now, Jobs& dropped) {
  wake_time_ = never;
  while (true) {
    Queue* const chosen = next_queue(now);
    if (chosen == nullptr) return std::nullopt;
    Queue& queue = *chosen;
    const Job& first = *queue.front();
    if (first.is_abandoned() || is_hopeless(first, now)) {
      drop_first(queue, dropped);
      continue;
    }

    const Target target = target_for(first);
    const Costs* costs = first.costs;
    std::int64_t rows = rows_within(queue, target.rows);
    if (costs != nullptr && rows < target.rows) rows = std::max(first.rows, rounded(*costs, rows, target.lanes));
    const std::optional<int> lane = pick_lane(first, rows, target, now);
    if (!lane || should_hold(queue, target, now)) return std::nullopt;
    if (costs != nullptr) {
      const auto runs_there = [&](const Costs::Size& size) { return size.lanes() > *lane; };
      rows = std::min(rows, std::prev(std::ranges::partition_point(costs->sizes, runs_there))->rows);
    }

    Batch batch{.lane = *lane};
    take(queue, rows, now, batch, dropped);
    if (batch.jobs.empty()) continue;
    start(*lane, *batch.jobs.front(), batch.rows, now);
    return batch;
  }
}

std::optional<int> Scheduler::claim(const Job& job, Time now) {
  if (std::ranges::any_of(queues_, [](const auto& entry) { return !entry.second.empty(); })) return std::nullopt;
  note_demand(rows_present_ + job.rows, now);
  const std::optional<int> lane = pick_lane(job, job.rows, target_for(job), now);
  if (lane) {
    rows_present_ += job.rows;
    start(*lane, job, job.rows, now);
  }
  return lane;
}

void Scheduler::finish(int lane, Time now) {
  Lane& state = lanes_[lane];
  note_demand(rows_present_, now);
  rows_present_ -= state.runs[0].rows;
  reckon(now);
  state.runs[0] = state.runs[1];
  state.left = 1;
  if (--state.depth == 0) --busy_lanes_;
}

void Scheduler::remove(bool only_abandoned, Jobs& removed) {
  for (auto& [key, queue] : queues_) {
    for (auto& job : queue) {
      if (only_abandoned && !job->is_abandoned()) continue;
      rows_present_ -= job->rows;
      removed.push_back(std::move(job));
    }
    std::erase(queue, nullptr);
  }
}

// The oldest, but a series goes on first where its lane is free, and is left to its lane where that is busy.
Scheduler::Queue* Scheduler::next_queue(Time now) {
  // The last queue is kept, to spare a model of one shape from making it anew for each request.
  if (queues_.size() > 1) std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  const auto rank_of = [](const auto& entry) { return entry.second.empty() ? never : rank(*entry.second.front()); };
  const auto oldest = std::ranges::min_element(queues_, {}, rank_of);
  if (oldest == queues_.end() || oldest->second.empty()) return nullptr;
  const Job& due = *oldest->second.front();
  if (!due.runs_in_series || queues_.size() == 1) return &oldest->second;

  // Nothing passes a job of another priority, or one whose deadline is near.
  const auto cannot_be_passed = [&](const auto& job) {
    return job->priority != due.priority || job->deadline < now + 10 * longest_series;
  };
  Time last_rank = never;
  for (const auto& [key, queue] : queues_) {
    if (const auto job = std::ranges::find_if(queue, cannot_be_passed); job != queue.end())
      last_rank = std::min(last_rank, rank(**job));
  }
  enum class Turn { goes_on, begins, waits_for_its_lane, is_outranked };
  const auto turn_of = [&](const Job& job) {
    if (rank(job) >= last_rank) return Turn::is_outranked;
    const auto lane = std::ranges::find_if(lanes_, [&](const Lane& each) { return each.has_in_series(job, now); });
    return lane == lanes_.end() ? Turn::begins : lane->depth == 0 ? Turn::goes_on : Turn::waits_for_its_lane;
  };
  const auto place_of = [&](const auto& entry) { return std::pair{turn_of(*entry.second.front()), rank_of(entry)}; };
  return &std::ranges::min_element(queues_, {}, place_of)->second;
}

// A batch goes faster or slower as other lanes stop and start, so its progress is added up at each such change.
void Scheduler::reckon(Time now) {
  if (!timed_ || now <= reckoned_) return;
  const double passed = to_seconds(now - std::exchange(reckoned_, now));
  for (Lane& lane : lanes_) {
    if (lane.depth > 0 && lane.runs[0].size != nullptr)
      lane.left -= passed / lane.runs[0].size->seconds_with(busy_lanes_);
  }
}

// When to queue a batch behind the running one: late enough to gather what arrives meanwhile, and early enough to hide
// the launch.
Time Scheduler::opening(const Lane& lane) const {
  if (lane.depth != 1) return never;
  const double seconds = lane.runs[0].size != nullptr ? lane.runs[0].size->seconds_with(busy_lanes_) : 0;
  return reckoned_ + from_seconds(lane.left * seconds - std::min(seconds / 16, 200e-6) - 60e-6);
}

void Scheduler::note_demand(std::int64_t rows, Time now) {
  if (now - window_start_ >= window_) {
    peaks_ = {now - window_start_ >= 2 * window_ ? 0 : peaks_[1], 0};
    window_start_ = now;
  }
  peaks_[1] = std::max(peaks_[1], rows);
}

Scheduler::Target Scheduler::target_for(const Job& job) {
  Target target{job.most_rows, job.most_lanes};
  if (job.costs != nullptr) {
    const std::pair situation{job.costs, std::max({peaks_[0], peaks_[1], rows_present_})};
    if (std::exchange(chosen_for_, situation) != situation) choice_ = job.costs->choose(situation.second);
    target = {std::min(job.most_rows, choice_.rows), choice_.lanes};
  }
  if (job.priority > 0) target.lanes = static_cast<int>(lanes_.size());
  return target;
}

// The callers of a batch come back one by one, and would each take a lane. So a batch that is not full starts only when
// the card is idle, or about to be: waiting then costs it nothing.
bool Scheduler::should_hold(const Queue& queue, const Target& target, Time now) {
  const Job& first = *queue.front();
  if (!timed_ || busy_lanes_ == 0 || first.costs == nullptr || first.priority > 0 || queues_.size() > 1) return false;
  if (rows_within(queue, target.rows) + first.rows > target.rows) return false;
  Time until = Time::min();
  for (const Lane& lane : lanes_) {
    if (lane.depth > 0) until = std::max(until, opening(lane));
  }
  if (first.deadline != never)
    until = std::min(until, first.deadline - from_seconds(2 * first.costs->holding(target.rows).seconds.back()));
  if (now >= until) return false;
  wake_time_ = until;
  return true;
}

std::optional<int> Scheduler::pick_lane(const Job& first, std::int64_t rows, const Target& target, Time now) {
  const auto lanes_that_run = [&](std::int64_t count) {
    return first.costs == nullptr ? usable_ : std::min(usable_, first.costs->holding(count).lanes());
  };
  const int able = lanes_that_run(first.rows);
  if (busy_lanes_ < target.lanes) {
    // Timed lanes differ in size: the smallest that fits leaves the larger ones free. But only the first may have
    // kernels that were compiled for the size. Other lanes take memory only once used, so the first is best.
    if (timed_) {
      if (rows >= target.rows && lanes_.front().depth == 0) return 0;
      for (int lane = lanes_that_run(rows); lane-- > 0;) {
        if (lanes_[lane].depth == 0) return lane;
      }
    }
    for (int lane = 0; first.runs_in_series && lane < able; ++lane) {
      if (lanes_[lane].depth == 0 && lanes_[lane].series == first.key) return lane;
    }
    for (int lane = 0; lane < able; ++lane) {
      if (lanes_[lane].depth == 0) return lane;
    }
  }
  if (!timed_ || busy_lanes_ > target.lanes) return std::nullopt;
  // A lane changes to a stream of another priority only when it is empty.
  const auto opens = [&](const Lane& lane) { return lane.runs[0].priority == first.priority ? opening(lane) : never; };
  const auto soonest = std::ranges::min_element(lanes_.begin(), lanes_.begin() + lanes_that_run(rows), {}, opens);
  if (opens(*soonest) <= now) return static_cast<int>(soonest - lanes_.begin());
  wake_time_ = opens(*soonest);
  return std::nullopt;
}

void Scheduler::take(Queue& queue, std::int64_t most_rows, Time now, Batch& batch, Jobs& dropped) {
  // The lane was picked for the first job, so only that one may be larger than `most_rows`.
  most_rows = std::max(most_rows, queue.front()->rows);
  while (!queue.empty() && batch.rows + queue.front()->rows <= most_rows) {
    Job& job = *queue.front();
    if (is_hopeless(job, now) || !job.begin()) {
      drop_first(queue, dropped);
      if (batch.jobs.empty()) return;
      continue;
    }
    batch.rows += job.rows;
    batch.jobs.push_back(std::move(queue.front()));
    queue.pop_front();
  }
}

void Scheduler::drop_first(Queue& queue, Jobs& dropped) {
  rows_present_ -= queue.front()->rows;
  dropped.push_back(std::move(queue.front()));
  queue.pop_front();
}

void Scheduler::start(int lane, const Job& first, std::int64_t rows, Time now) {
  Lane& state = lanes_[lane];
  reckon(now);
  if (state.depth == 0) {
    ++busy_lanes_;
    state.left = 1;
  }
  if (first.runs_in_series && !state.has_in_series(first, now)) {
    state.series = first.key;
    state.series_began = now;
  }
  const Costs::Size* size = first.costs != nullptr ? &first.costs->holding(rows) : nullptr;
  state.runs[state.depth++] = {rows, size, first.priority};
  window_ = std::max<Duration>(10ms, from_seconds(size != nullptr ? 4 * size->seconds_with(busy_lanes_) : 0));
}

}  // namespace treadle::schedule
