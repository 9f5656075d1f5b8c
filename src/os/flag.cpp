#include "os/flag.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace treadle::os {

void Flag::set() noexcept {
  if (word_.exchange(raised) == awaited) syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

bool Flag::wait_for(std::chrono::nanoseconds limit) noexcept {
  const auto start = std::chrono::steady_clock::now();
  for (auto left = limit; left.count() > 0; left = limit - (std::chrono::steady_clock::now() - start)) {
    std::uint32_t seen = unset;
    if (!word_.compare_exchange_strong(seen, awaited) && seen == raised) return true;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), (left - seconds).count()};
    syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, awaited, &timeout, nullptr, 0);
  }
  return is_set();
}

}  // namespace treadle::os
