#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/time.hpp"
#include "schedule/costs.hpp"

namespace treadle::schedule {

/// What the scheduler knows of a request.
struct Job {
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  /// Called once, as the job goes into a batch. False if nobody wants it any more.
  virtual bool begin() { return true; }
  [[nodiscard]] virtual bool is_abandoned() const { return false; }

  /// Jobs share a batch only if their keys are equal, and then so are the three fields that follow.
  std::string key;
  /// Null where nothing was measured.
  const Costs* costs = nullptr;
  /// The most rows in a batch. A job with more runs alone.
  std::int64_t most_rows = 1;
  /// The most lanes to keep going, where there are no costs to choose from.
  int most_lanes = std::numeric_limits<int>::max();

  /// Its lane is slow to change from one key to another, so what is queued under a key runs on one lane, in a row.
  bool runs_in_series = false;

  std::int64_t rows = 1;
  int priority = 0;
  Time arrival;
  Time deadline = never;
};

using Jobs = std::vector<std::unique_ptr<Job>>;

struct Batch {
  int lane = 0;
  Jobs jobs;
  std::int64_t rows = 0;
};

/// Decides which of one model's jobs run next, together, and on which lane. Pure policy: it reads no clock and starts
/// nothing. Not thread safe.
class Scheduler {
 public:
  /// A job ranks as if it had arrived this much earlier for each step of priority, so that none starves.
  static constexpr Duration head_start = std::chrono::milliseconds(250);
  /// Many times what a change of key costs. It bounds how long older jobs wait for a series.
  static constexpr Duration longest_series = std::chrono::milliseconds(100);

  /// `timed` lanes take a second batch behind one that is about to end; their owner must call `next` by `wake_time`.
  Scheduler(int lanes, bool timed) : lanes_(lanes), usable_(lanes), timed_(timed) {}

  /// Starts batches only on the first so many lanes.
  void keep_to(int lanes) noexcept { usable_ = lanes; }
  void add(std::unique_ptr<Job> job, Time now);
  /// The batch to start now, if any. Jobs that are abandoned, or can no longer meet their deadline, go to `dropped`.
  std::optional<Batch> next(Time now, Jobs& dropped);
  /// The lane on which `job` may start at once and alone, without queueing. Counts as a batch until `finish`.
  std::optional<int> claim(const Job& job, Time now);
  /// The oldest batch on `lane` has ended.
  void finish(int lane, Time now);

  /// When `next`, having given nothing, may give something with no other change.
  [[nodiscard]] Time wake_time() const noexcept { return wake_time_; }
  [[nodiscard]] bool is_idle() const noexcept { return rows_present_ == 0; }
  /// Takes out the abandoned jobs, or all that are queued.
  void remove(bool only_abandoned, Jobs& removed);

 private:
  using Queue = std::deque<std::unique_ptr<Job>>;

  struct Run {
    std::int64_t rows = 0;
    /// Null where nothing was measured.
    const Costs::Size* size = nullptr;
    int priority = 0;
  };
  struct Lane {
    std::array<Run, 2> runs;
    int depth = 0;
    /// The share of the running batch that was left at `reckoned_`.
    double left = 0;
    /// The key of its last series, which is of the jobs that were there when that began.
    std::optional<std::string> series;
    Time series_began;

    [[nodiscard]] bool has_in_series(const Job& job, Time now) const {
      return series == job.key && job.arrival <= series_began && now - series_began < longest_series;
    }
  };
  struct Target {
    std::int64_t rows;
    int lanes;
  };

  [[nodiscard]] Queue* next_queue(Time now);
  void reckon(Time now);
  [[nodiscard]] Time opening(const Lane& lane) const;
  void note_demand(std::int64_t rows, Time now);
  [[nodiscard]] Target target_for(const Job& job);
  [[nodiscard]] bool should_hold(const Queue& queue, const Target& target, Time now);
  [[nodiscard]] std::optional<int> pick_lane(const Job& first, std::int64_t rows, const Target& target, Time now);
  void take(Queue& queue, std::int64_t most_rows, Time now, Batch& batch, Jobs& dropped);
  void drop_first(Queue& queue, Jobs& dropped);
  void start(int lane, const Job& first, std::int64_t rows, Time now);

  std::map<std::string, Queue> queues_;
  std::vector<Lane> lanes_;
  int usable_;
  bool timed_;
  int busy_lanes_ = 0;
  Time reckoned_;
  Time wake_time_ = never;

  /// Queued or running.
  std::int64_t rows_present_ = 0;
  /// The most rows present in the last window and in this one: how many callers there seem to be.
  std::array<std::int64_t, 2> peaks_{};
  Time window_start_;
  Duration window_ = std::chrono::milliseconds(5);
  /// The last choice, which takes longer than all the rest of starting a small batch.
  std::pair<const Costs*, std::int64_t> chosen_for_{};
  Costs::Choice choice_{};
};

}  // namespace treadle::schedule
