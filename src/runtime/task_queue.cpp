#include "runtime/task_queue.hpp"

#include <algorithm>
#include <utility>

#include "os/process.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

thread_local const TaskQueue* served_here = nullptr;

struct Queues {
  TaskQueue callbacks{"treadle-notify", 1};
  TaskQueue helpers{"treadle-helper", std::clamp(os::cores() / 2, 2, 8)};
  TaskQueue chores{"treadle-chore", 64};
};

}  // namespace

void TaskQueue::post(std::move_only_function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    try {
      if (threads_ < most_threads_ && std::cmp_greater_equal(tasks_.size(), threads_ - running_)) add_thread();
    } catch (const OutOfMemory&) {
      if (threads_ == 0) throw;
    }
    tasks_.push_back(std::move(task));
  }
  posted_.notify_one();
}

void TaskQueue::start() {
  const std::scoped_lock lock(mutex_);
  if (threads_ == 0) add_thread();
}

void TaskQueue::add_thread() {
  os::start_thread(name_, [this] { serve(); }).detach();
  ++threads_;
}

void TaskQueue::wait_for_room(std::size_t most) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return tasks_.size() <= most || stopped_ || is_served_here(); });
}

void TaskQueue::stop(Duration patience) {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  ended_.notify_all();
  ended_.wait_for(lock, patience, [&] { return running_ == (is_served_here() ? 1 : 0); });
}

bool TaskQueue::is_served_here() const noexcept { return served_here == this; }

void TaskQueue::serve() {
  served_here = this;
  const ServingScope serving(this == &helpers());
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return !tasks_.empty() && !stopped_; });
    std::move_only_function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    --running_;
    ended_.notify_all();
  }
}

TaskQueue& callbacks() { return os::per_process<Queues>().callbacks; }
TaskQueue& helpers() { return os::per_process<Queues>().helpers; }
TaskQueue& chores() { return os::per_process<Queues>().chores; }

void start_helpers_and_chores() {
  helpers().start();
  chores().start();
}

}  // namespace treadle::runtime
