#include "traffic.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "core/time.hpp"
#include "os/process.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

using Latencies = std::vector<float>;

float milliseconds_since(Time then) { return static_cast<float>(1e3 * to_seconds(Clock::now() - then)); }

Measurement summarise(Latencies latencies, double seconds, std::size_t dropped) {
  if (latencies.empty()) return {.dropped = dropped};
  const auto percentile = [&](std::size_t percent) {
    const auto at = latencies.begin() + static_cast<std::ptrdiff_t>(latencies.size() * percent / 100);
    std::ranges::nth_element(latencies, at);
    return *at;
  };
  return {static_cast<double>(latencies.size()) / seconds, percentile(50), percentile(99), dropped};
}

// Runs `body` on threads that start together, and returns when they started.
Time on_threads(int count, const std::function<void(int thread, Time start)>& body) {
  std::vector<std::future<void>> threads;
  // Goes before the threads do, so that they end if one cannot be started.
  std::promise<Time> signal;
  const std::shared_future<Time> start = signal.get_future();
  threads.reserve(count);
  for (int i = 0; i < count; ++i)
    threads.push_back(std::async(std::launch::async, [&body, i, start] { body(i, start.get()); }));
  signal.set_value(Clock::now());
  for (std::future<void>& thread : threads) thread.get();
  return start.get();
}

// A Poisson process that is held to its expected count, and is the same for every contender.
std::vector<Duration> arrivals(double rate, double seconds) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> moment(0, seconds);
  std::vector<Duration> times(static_cast<std::size_t>(std::max(1.0, rate * seconds + 0.5)));
  std::ranges::generate(times, [&] { return from_seconds(moment(random)); });
  std::ranges::sort(times);
  return times;
}

// A sleep ends late, and that would count as latency.
void wait_until(Time due) {
  std::this_thread::sleep_until(due - std::chrono::microseconds(150));
  while (Clock::now() < due) std::this_thread::yield();
}

// Whoever is this far behind at the end drops the rest.
bool is_hopeless(Time start, double seconds) { return Clock::now() > start + from_seconds(seconds + 0.1); }

/// The answers of an open loop. Safe from any thread.
struct Answers {
  std::mutex mutex;
  Latencies latencies;
  std::exception_ptr failure;
  std::atomic<std::size_t> awaited{0};

  void take(const Future& answer, Time due) {
    const std::scoped_lock lock(mutex);
    latencies.push_back(milliseconds_since(due));
    try {
      std::ignore = answer.get();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    --awaited;
  }
};

}  // namespace

Measurement closed_loop(const std::function<void()>& call, int callers, double seconds) {
  std::vector<Latencies> each(callers);
  const Time start = on_threads(callers, [&](int caller, Time from) {
    Latencies own;
    for (Time sent = Clock::now(); own.empty() || sent < from + from_seconds(seconds); sent = Clock::now()) {
      call();
      own.push_back(milliseconds_since(sent));
    }
    each[caller] = std::move(own);
  });
  const double elapsed = to_seconds(Clock::now() - start);
  Latencies all;
  for (const Latencies& own : each) all.insert(all.end(), own.begin(), own.end());
  return summarise(std::move(all), elapsed, 0);
}

Measurement open_loop(const std::function<Future()>& submit, double rate, double seconds) {
  const std::vector<Duration> times = arrivals(rate, seconds);
  const auto answers = std::make_shared<Answers>();
  std::atomic<std::size_t> next{0};
  // Several, as a sender copies its input before it can send again.
  const Time start = on_threads(std::clamp(os::cores() / 4, 1, 8), [&](int /*sender*/, Time from) {
    for (std::size_t i = next++; i < times.size() && !is_hopeless(from, seconds); i = next++) {
      const Time due = from + times[i];
      wait_until(due);
      try {
        const Future answer = submit();
        ++answers->awaited;
        answer.then([answers, due](const Future& done) { answers->take(done, due); });
      } catch (const Overloaded&) {
        continue;
      }
    }
  });
  while (answers->awaited != 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
  const std::scoped_lock lock(answers->mutex);
  if (answers->failure) std::rethrow_exception(answers->failure);
  return summarise(answers->latencies, std::max(seconds, to_seconds(Clock::now() - start)),
                   times.size() - answers->latencies.size());
}

Measurement open_loop_in_turn(const std::function<void()>& call, double rate, double seconds) {
  const std::vector<Duration> times = arrivals(rate, seconds);
  Latencies latencies;
  const Time start = Clock::now();
  for (const Duration time : times) {
    if (is_hopeless(start, seconds)) break;
    wait_until(start + time);
    call();
    latencies.push_back(milliseconds_since(start + time));
  }
  return summarise(latencies, std::max(seconds, to_seconds(Clock::now() - start)), times.size() - latencies.size());
}

}  // namespace treadle::cli
