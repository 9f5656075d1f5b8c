#include "os/process.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "treadle/errors.hpp"

namespace treadle::os {
namespace {

std::atomic<int> generation{0};
[[maybe_unused]] const int generation_counter = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

int cores() {
  static const int count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  }();
  return count;
}

int process_number() noexcept { return getpid(); }

int fork_generation() noexcept { return generation.load(std::memory_order_relaxed); }

void relax() noexcept {
  // With few cores, the thread that we wait for probably needs this one.
  if (cores() <= 4) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::thread start_thread(const char* name, std::function<void()> body) try {
  return std::thread([name, body = std::move(body)] {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  });
} catch (const std::system_error&) {
  throw OutOfMemory(no_more_threads, 0);
}

}  // namespace treadle::os
