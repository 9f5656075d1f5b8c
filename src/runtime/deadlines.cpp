#include "runtime/deadlines.hpp"

#include <condition_variable>
#include <map>
#include <mutex>

#include "os/process.hpp"
#include "runtime/lifetime.hpp"

namespace treadle::runtime {
namespace {

/// One thread for the whole process, asleep until the next deadline. Safe from any thread.
class Timer {
 public:
  void start() {
    if (started_) return;
    const std::scoped_lock lock(mutex_);
    if (!started_) os::start_thread("treadle-timer", [this] { serve(); }).detach();
    started_ = true;
  }

  void add(Time deadline, const std::shared_ptr<Completion>& completion) {
    const Key key{deadline, completion.get()};
    start();
    {
      const std::scoped_lock lock(mutex_);
      due_.emplace(key, completion);
      if (deadline < waking_) changed_.notify_one();
    }
    completion->on_end([this, key] {
      const std::scoped_lock lock(mutex_);
      due_.erase(key);
    });
  }

 private:
  using Key = std::pair<Time, const Completion*>;

  void serve() {
    const ServingScope serving;
    std::unique_lock lock(mutex_);
    while (true) {
      waking_ = due_.empty() ? never : due_.begin()->first.first;
      if (Clock::now() < waking_) {
        changed_.wait_until(lock, Time(waking_));
        continue;
      }
      auto late = due_.extract(due_.begin());
      lock.unlock();
      if (const auto completion = late.mapped().lock()) completion->expire();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, std::weak_ptr<Completion>> due_;
  Time waking_ = never;
  std::atomic<bool> started_{false};
};

}  // namespace

Time deadline_after(std::optional<std::chrono::nanoseconds> timeout) {
  if (!timeout || *timeout > std::chrono::years(100)) return never;
  // Now, while a failure can still refuse the request.
  os::per_process<Timer>().start();
  return Clock::now() + std::max(*timeout, Duration::zero());
}

void expire_at(Time deadline, const std::shared_ptr<Completion>& completion) {
  if (deadline != never) os::per_process<Timer>().add(deadline, completion);
}

}  // namespace treadle::runtime
