#include "runtime/card/copy_team.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "core/host_copy.hpp"
#include "core/time.hpp"
#include "os/busy_core.hpp"
#include "os/flag.hpp"
#include "os/process.hpp"

namespace treadle::runtime {
namespace {

/// Safe from any thread; one copy at a time gets the help.
class CopyTeam {
 public:
  void copy(void* to, const void* from, std::size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const std::size_t most = bytes < worth_everyone ? std::clamp(os::BusyCore::spare(), 0, std::min(5, os::cores() / 3))
                                                    : (os::cores() - 1) / 2;
    const auto wanted = std::min({calls_.size(), most, bytes / chunk_bytes / 2});
    if (!lock || wanted == 0) return copy_past_cache(to, from, bytes);
    // Waking the team takes longer than most copies, and pays only for a caller who sends one after another.
    const Time now = Clock::now();
    if (now - std::exchange(last_copy_, now) > linger && bytes < worth_waking) return copy_past_cache(to, from, bytes);
    for (; threads_ < wanted; ++threads_) {
      os::start_thread("treadle-copy", [this, &call = calls_[threads_]] { serve(call); }).detach();
    }
    to_ = static_cast<std::byte*>(to);
    from_ = static_cast<const std::byte*>(from);
    bytes_ = bytes;
    const auto chunks = static_cast<std::ptrdiff_t>((bytes + chunk_bytes - 1) / chunk_bytes);
    unfinished_ = chunks;
    unclaimed_ = chunks;
    for (std::size_t i = 0; i < wanted; ++i) calls_[i].set();
    work();
    while (unfinished_ > 0) os::relax();
  }

 private:
  static constexpr std::size_t chunk_bytes = 64 << 10;
  static constexpr std::size_t worth_waking = 2 << 20;
  static constexpr std::size_t worth_everyone = 16 << 20;
  static constexpr Duration linger = std::chrono::milliseconds(1);

  void work() {
    for (std::ptrdiff_t chunk = 0; (chunk = --unclaimed_) >= 0; --unfinished_) {
      const std::size_t start = chunk * chunk_bytes;
      copy_past_cache(to_ + start, from_ + start, std::min(chunk_bytes, bytes_ - start));
    }
  }

  void serve(os::Flag& call) {
    while (true) {
      const Time bedtime = Clock::now() + linger;
      while (!call.is_set() && Clock::now() < bedtime && os::BusyCore::spare() > 0) std::this_thread::yield();
      call.wait();
      call.clear();
      work();
    }
  }

  std::mutex mutex_;
  std::array<os::Flag, 7> calls_;
  std::size_t threads_ = 0;
  Time last_copy_;
  // These three are read only by one who has claimed a chunk, and so only while the copy lasts.
  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  std::size_t bytes_ = 0;
  std::atomic<std::ptrdiff_t> unclaimed_{0};
  std::atomic<std::ptrdiff_t> unfinished_{0};
};

}  // namespace

void copy_with_help(void* to, const void* from, std::size_t bytes) {
  os::per_process<CopyTeam>().copy(to, from, bytes);
}

}  // namespace treadle::runtime
