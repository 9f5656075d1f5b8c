#include "sabotage.hpp"

#include <execinfo.h>

#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include "os/process.hpp"

namespace treadle::standin {
namespace {

struct Sweep {
  std::mutex mutex;
  unsigned first_visits = 0;
  bool later_visits = false;
  std::set<std::pair<std::size_t, unsigned>> failed;
  std::map<std::size_t, unsigned> visits;
  std::string victim;
};

std::atomic<bool> is_armed{false};
std::atomic<Trouble> swept{};
thread_local int spared_scopes = 0;

std::size_t hash_of_stack() {
  std::array<void*, 48> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(frames.data()), depth * sizeof(void*)});
}

}  // namespace

void begin_sweep(Trouble trouble, unsigned visits, bool and_later) {
  auto& sweep = os::per_process<Sweep>();
  const std::scoped_lock lock(sweep.mutex);
  swept = trouble;
  sweep.first_visits = visits;
  sweep.later_visits = and_later;
  sweep.failed.clear();
}

void begin_round() {
  auto& sweep = os::per_process<Sweep>();
  const std::scoped_lock lock(sweep.mutex);
  sweep.visits.clear();
  sweep.victim.clear();
  is_armed = true;
}

std::string victim() {
  auto& sweep = os::per_process<Sweep>();
  const std::scoped_lock lock(sweep.mutex);
  return sweep.victim;
}

void end_round() { is_armed = false; }

bool strikes(Trouble trouble, const char* call) {
  // Relaxed, so that ThreadSanitizer sees no order between the threads that pass here.
  if (!is_armed.load(std::memory_order_relaxed) || trouble != swept || spared_scopes > 0) return false;
  const Spared own_work;
  const std::size_t stack = hash_of_stack();
  auto& sweep = os::per_process<Sweep>();
  const std::scoped_lock lock(sweep.mutex);
  const unsigned visit = ++sweep.visits[stack];
  const bool is_due = visit <= sweep.first_visits || (sweep.later_visits && std::has_single_bit(visit));
  if (!is_armed || !is_due || !sweep.failed.emplace(stack, visit).second) return false;
  is_armed = false;
  sweep.victim = call + (", visit " + std::to_string(visit));
  return true;
}

Spared::Spared() noexcept { ++spared_scopes; }
Spared::~Spared() { --spared_scopes; }

}  // namespace treadle::standin
