#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "runtime/card/card_lane.hpp"
#include "runtime/card/waitlist.hpp"
#include "runtime/replica.hpp"

namespace treadle::runtime {

/// A shape with a graph for each batch size and lane that its costs name.
struct Graphs final : Prepared {
  /// The types and shapes of a request's outputs; of one row, if the model is batched.
  std::vector<TensorView> outputs;
  /// By size, then by lane.
  std::map<std::int64_t, std::vector<CardLane::Recording>> recordings;
  /// It would have had more lanes, given the memory.
  bool is_rationed = false;
};

/// The lanes that replay graphs. They need no thread: a batch is started by the caller who makes it due, or by the
/// dispatcher, which also sees it end. Safe from any thread.
class GraphLanes {
 public:
  GraphLanes(Card& card, int most_lanes);

  /// Queues a request that has graphs. False, and the request is left alone, while the lanes are lent or if its
  /// graphs have been withdrawn since it was routed.
  bool add(std::unique_ptr<Request>& request);
  /// For the dispatcher.
  Dispatcher::Activity poll(Time now);
  /// Ends the queued requests with `reason`; or, given none, clears out those that have ended already.
  void drop_queued(const std::exception_ptr& reason);

  /// Waits for the lanes to run dry, and lends them, some perhaps not made yet, until `resume`.
  std::vector<std::unique_ptr<CardLane>>& lend();
  void resume();

 private:
  struct Flight {
    schedule::Batch batch;
    const CardLane::Stage* stage;
    std::uint32_t number;
    trace::Run run;
  };
  struct Slot {
    os::BriefMutex mutex;
    std::deque<Flight> flights;
    /// The number of the oldest flight, or -1: all that polling reads.
    std::atomic<std::int64_t> awaited{-1};
    /// The dispatcher's alone.
    Time last_landing;
  };

  bool start_next(Time now);
  void launch(schedule::Batch batch, Time now);
  void land(Slot& slot, std::unique_lock<os::BriefMutex> lock, Time now, const std::exception_ptr& error);
  void end(schedule::Batch batch, Time now, const std::exception_ptr& error);
  void hand_back(std::unique_ptr<schedule::Job> job, const std::exception_ptr& error);

  Card& card_;
  os::BriefMutex mutex_;
  schedule::Scheduler scheduler_;
  bool lent_ = false;
  /// When the scheduler is next worth asking, and whether it holds anything: both are read without the lock.
  std::atomic<Time> due_{never};
  std::atomic<bool> idle_{true};
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<CardLane>> lanes_;

  Waitlist departing_;
};

}  // namespace treadle::runtime
