#include "net/loop.hpp"

#include <pthread.h>

#include <stdexcept>
#include <thread>

#include "net/connection.hpp"

namespace treadle::server {
namespace {

template <class Watcher>
void run_task(struct ev_loop* /*events*/, Watcher* watcher, int /*kinds*/) {
  (*static_cast<Loop::Task*>(watcher->data))();
}

Loop& loop_of(struct ev_loop* events) { return *static_cast<Loop*>(ev_userdata(events)); }

}  // namespace

// Never libev's default loop, which would reap the workers.
Loop::Loop() : events_(ev_loop_new(EVFLAG_NOENV)) {
  if (events_ == nullptr) throw std::runtime_error("cannot make an event loop");
  ev_set_userdata(events_, this);
  ev_async_init(&wake_, [](struct ev_loop* events, ev_async*, int) { loop_of(events).run_posted(); });
  ev_async_start(events_, &wake_);
  ev_check_init(&clock_, [](struct ev_loop* events, ev_check*, int) { loop_of(events).now_ = seconds_now(); });
  ev_set_priority(&clock_, EV_MAXPRI);
  ev_check_start(events_, &clock_);
  const auto sweep = [](struct ev_loop* events, ev_timer*, int) {
    for (const auto& [connection, owner] : loop_of(events).connections_) connection->tick();
  };
  ev_timer_init(&sweep_, sweep, 0, 0.25);
}

Loop::~Loop() { ev_loop_destroy(events_); }

void Loop::run() {
  for (;;) {
    const bool awake = std::chrono::steady_clock::now() < awake_until_;
    if (awake) std::this_thread::yield();
    ev_run(events_, awake ? EVRUN_NOWAIT : EVRUN_ONCE);
  }
}

void Loop::start(const char* name) {
  std::thread([this, name] {
    pthread_setname_np(pthread_self(), name);
    run();
  }).detach();
}

void Loop::post(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    posted_.push_back(std::move(task));
    if (posted_.size() > 1) return;
  }
  ev_async_send(events_, &wake_);
}

void Loop::run_posted() {
  {
    const std::scoped_lock lock(mutex_);
    running_.swap(posted_);
  }
  for (Task& task : running_) std::exchange(task, nullptr)();
  running_.clear();
}

void Loop::every(double seconds, Task task) {
  auto& [timer, kept] = timers_.emplace_front(Watch<ev_timer>{{}, std::move(task)});
  ev_timer_init(&timer, run_task<ev_timer>, seconds, seconds);
  timer.data = &kept;
  ev_timer_start(events_, &timer);
}

void Loop::on_signal(int number, Task task) {
  auto& [signal, kept] = signals_.emplace_front(Watch<ev_signal>{{}, std::move(task)});
  ev_signal_init(&signal, run_task<ev_signal>, number);
  signal.data = &kept;
  ev_signal_start(events_, &signal);
}

void Loop::adopt(std::unique_ptr<Connection> connection) {
  if (connections_.empty()) ev_timer_again(events_, &sweep_);
  Connection* key = connection.get();
  connections_.emplace(key, std::move(connection));
}

void Loop::drop(Connection& connection) {
  connections_.erase(&connection);
  if (connections_.empty()) ev_timer_stop(events_, &sweep_);
  --load;
}

}  // namespace treadle::server
