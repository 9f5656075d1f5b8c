#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "os/brief_mutex.hpp"
#include "os/flag.hpp"
#include "runtime/request.hpp"

namespace treadle::runtime {

/// Runs one batch at a time, to its end. One thread at a time.
class BlockingLane {
 public:
  virtual ~BlockingLane() = default;
  /// Fills in each request's results, or throws.
  virtual void run(Requests requests) = 0;
  /// The last run's, where the lane is traced.
  [[nodiscard]] virtual trace::CardTimes last_card_times() const noexcept { return {}; }
};

/// Lanes whose runs may block or need Python, each with a thread of its own. Lanes and threads are made at first use.
/// Safe from any thread.
class LanePool {
 public:
  using MakeLane = std::function<std::unique_ptr<BlockingLane>()>;
  /// Whether there is room for so many more lanes.
  using HasRoom = std::function<bool(int)>;

  LanePool(int lanes, MakeLane make_lane, HasRoom has_room = {});
  ~LanePool() { release(); }

  void add(std::unique_ptr<Request> request);
  /// Runs the request on this thread, to its end, if a lane is free and nothing is queued. Otherwise leaves it alone.
  bool try_run_here(std::unique_ptr<Request>& request);
  /// Ends the queued requests with `reason`; or, given none, clears out those that have ended already.
  void drop_queued(const std::exception_ptr& reason);
  /// Frees the memory of the lanes that are idle, and waits for what another thread is freeing.
  void trim();
  /// Joins the threads and frees the lanes. Nothing may be queued or running.
  void release();

  /// Whether this thread is inside one of its runs.
  [[nodiscard]] bool is_running_here() const noexcept;
  [[nodiscard]] int size() const noexcept { return static_cast<int>(slots_.size()); }

 private:
  struct Slot {
    /// Belongs to whoever the scheduler gave the lane to.
    std::unique_ptr<BlockingLane> lane;
    bool busy = false;
    /// Its lane has ended a run, and so has taken its memory.
    bool has_run = false;
    std::optional<schedule::Batch> batch;
    os::Flag called;
    std::thread thread;
  };

  void dispatch(std::unique_lock<os::BriefMutex> lock, Time now);
  /// Those that have run, or one, and as many more as there is room for.
  [[nodiscard]] int usable_lanes() const;
  void serve(Slot& slot);
  void execute(schedule::Batch batch, bool for_this_thread);
  std::exception_ptr attempt(Slot& slot, Requests requests, bool for_this_thread) noexcept;
  [[nodiscard]] bool run_with_all_memory(Slot& slot, Requests requests);
  void run_on(Slot& slot, Requests requests);

  MakeLane make_lane_;
  HasRoom has_room_;
  os::BriefMutex mutex_;
  schedule::Scheduler scheduler_;
  std::vector<Slot> slots_;
  bool stopping_ = false;
  /// Busy lanes that are short of memory. They take turns, and no batch starts meanwhile.
  int starved_ = 0;
  std::mutex starved_turn_;
  std::mutex trimming_;
};

}  // namespace treadle::runtime
