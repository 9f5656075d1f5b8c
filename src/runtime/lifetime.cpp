#include "runtime/lifetime.hpp"

#include <cstdlib>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "os/process.hpp"
#include "runtime/service.hpp"
#include "runtime/task_queue.hpp"

namespace treadle::runtime {
namespace {

using namespace std::chrono_literals;

// How long exit waits for users' own code, which may never return.
constexpr Duration patience_with_users = 2s;

std::atomic<bool> is_owned{false};
thread_local bool serving_here = false;
thread_local bool exiting_here = false;

struct Process {
  std::shared_ptr<Admission> library_use = std::make_shared<Admission>("Treadle");
  std::atomic<bool> exiting{false};
  std::atomic<bool> linger{false};
  std::mutex mutex;
  /// Also keeps what is left behind at exit reachable.
  std::set<Service*> models;
  std::set<std::string> libraries;
};

Process& process() { return os::per_process<Process>(); }

void destroy(Service* model) noexcept {
  if (model->is_inherited() || is_exiting()) return;
  if (ServingScope::is_active()) {
    chores().post([model] { destroy(model); });
    return;
  }
  model->close();
  {
    const std::scoped_lock lock(process().mutex);
    if (is_exiting()) return;
    process().models.erase(model);
  }
  delete model;
}

}  // namespace

ServingScope::ServingScope(bool serving) noexcept : outer_(std::exchange(serving_here, serving_here || serving)) {}
ServingScope::~ServingScope() { serving_here = outer_; }
bool ServingScope::is_active() noexcept { return serving_here; }

void adopt(Service& model) {
  const std::scoped_lock lock(process().mutex);
  process().models.insert(&model);
}

std::shared_ptr<Service> manage(std::unique_ptr<Service> model) {
  adopt(*model);
  if (is_exiting()) model->stop_accepting();
  std::shared_ptr<Service> managed(model.release(), destroy);
  start_helpers_and_chores();
  return managed;
}

Admission::Ticket hold_off_exit() { return process().library_use->visit(); }

void stop_before_statics_of(const std::string& library) {
  const std::scoped_lock lock(process().mutex);
  if (process().libraries.insert(library).second) std::ignore = std::atexit([] { stop_for_exit(true); });
}

void stop_for_exit(bool linger) {
  Process& self = process();
  std::set<Service*> models;
  {
    const std::scoped_lock lock(self.mutex);
    exiting_here = true;
    if (self.exiting) return;
    self.linger = linger;
    self.exiting = true;
    models = self.models;
  }
  self.library_use->close();
  callbacks().stop(0s);
  for (Service* model : models) model->stop_accepting();
  for (Service* model : models) model->drop_queued();
  const Time impatient = Clock::now() + patience_with_users;
  bool stuck = ServingScope::is_active();  // Then this thread is itself inside a run.
  for (Service* model : models) stuck |= !model->drain(stuck || model->runs_users_code() ? impatient : never);
  self.library_use->wait_until_empty(stuck ? impatient : never);
  callbacks().stop(patience_with_users);
}

void own_process() noexcept { is_owned = true; }
bool owns_process() noexcept { return is_owned.load(std::memory_order_relaxed); }

bool is_exiting() noexcept { return process().exiting; }

void linger_if_exiting() {
  // What a callback throws is caught, and exit would only be kept waiting for it.
  if (callbacks().is_served_here()) return;
  if (is_exiting() && process().linger && !exiting_here && !ServingScope::is_active()) std::this_thread::sleep_for(5s);
}

}  // namespace treadle::runtime
