// Timed loops on C++ threads, for models and graphs that Python has set up. Each returns every call's seconds.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <latch>
#include <thread>

#include "bindings.hpp"
#include "core/host_copy.hpp"
#include "core/time.hpp"
#include "device/cuda/driver.hpp"
#include "os/shared_library.hpp"
#include "runtime/card/card.hpp"
#include "runtime/completion.hpp"

namespace {

namespace nb = nanobind;
using namespace treadle;
using HeldModel = python::Held<Model>;
using Latencies = std::vector<float>;
/// Address, element type, shape and card (-1 for the host).
using Array = std::tuple<std::uintptr_t, std::string, Shape, int>;
using Request = std::vector<Array>;

Inputs inputs_of(const Request& request) {
  Inputs inputs;
  for (const auto& [address, dtype, shape, card] : request) {
    inputs.tensors.push_back({reinterpret_cast<void*>(address), dtype_named(dtype), shape, {}, {card}});
  }
  return inputs;
}

/// When each request is due, in seconds from the end of the warm-up.
using Arrivals = std::vector<double>;

// Runs `body(thread, start)` on threads that begin together. `start` is when their warm-up ends.
template <class Body>
Latencies on_threads(int threads, double warm_seconds, const Body& body) {
  std::latch ready(threads + 1);
  std::promise<Time> starting;
  const std::shared_future<Time> start = starting.get_future();
  std::vector<std::future<Latencies>> callers;
  callers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    callers.push_back(std::async(std::launch::async, [&, thread, start] {
      ready.count_down();
      return body(thread, start.get());
    }));
  }
  ready.arrive_and_wait();
  starting.set_value(Clock::now() + from_seconds(warm_seconds));
  Latencies all;
  for (auto& caller : callers) all.append_range(caller.get());
  return all;
}

// `make_call(thread)` gives that thread's call, which takes the number of calls that it has made.
template <class MakeCall>
Latencies closed_loop(int threads, double warm_seconds, double seconds, const MakeCall& make_call) {
  const nb::gil_scoped_release released;
  return on_threads(threads, warm_seconds, [&](int thread, Time from) {
    auto call = make_call(thread);
    const Time until = from + from_seconds(seconds);
    Latencies latencies;
    Time before = Clock::now();
    for (std::size_t count = 0; before < until; ++count) {
      call(count);
      const Time after = Clock::now();
      if (after >= from && after < until) latencies.push_back(static_cast<float>(to_seconds(after - before)));
      before = after;
    }
    return latencies;
  });
}

// Whichever thread is free sends the next arrival when it is due, and its latency counts from then. `make_send(thread)`
// gives that thread's sender, which takes the arrival's number and what to call with whether it was answered.
template <class MakeSend>
Latencies open_loop(int threads, double warm_seconds, double seconds, const Arrivals& arrivals,
                    const MakeSend& make_send) {
  struct Answers {
    Latencies latencies;
    std::atomic<int> awaited{0};
  };
  const nb::gil_scoped_release released;
  const auto answers = std::make_shared<Answers>(Latencies(arrivals.size()));
  std::atomic<std::size_t> taken{0};
  on_threads(threads, warm_seconds, [&](int thread, Time from) {
    auto send = make_send(thread);
    const Time until = from + from_seconds(seconds);
    for (std::size_t next = taken++; next < arrivals.size() && Clock::now() < until; next = taken++) {
      const Time due = from + from_seconds(arrivals[next]);
      std::this_thread::sleep_until(due);
      ++answers->awaited;
      send(next, [=](bool answered) {
        if (const Time now = Clock::now(); answered && now >= from && now < until)
          answers->latencies[next] = static_cast<float>(to_seconds(now - due));
        --answers->awaited;
      });
    }
    return Latencies();
  });
  while (answers->awaited > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::erase(answers->latencies, 0.0F);
  return answers->latencies;
}

// Thread t goes through the models and the requests from the t-th on; with `own`, it sends only that request.
Latencies call_models(const std::vector<const HeldModel*>& models, const std::vector<Request>& requests, bool own,
                      int threads, double warm_seconds, double seconds) {
  std::vector<Inputs> inputs;
  std::ranges::transform(requests, std::back_inserter(inputs), inputs_of);
  return closed_loop(threads, warm_seconds, seconds, [&](int thread) {
    return [&, thread](std::size_t count) {
      (**models[(thread + count) % models.size()])(inputs[(thread + (own ? 0 : count)) % inputs.size()]);
    };
  });
}

Latencies submit_when_due(const HeldModel& model, const std::vector<Request>& requests, int threads,
                          double warm_seconds, double seconds, const Arrivals& arrivals) {
  std::vector<Inputs> inputs;
  std::ranges::transform(requests, std::back_inserter(inputs), inputs_of);
  return open_loop(threads, warm_seconds, seconds, arrivals, [&](int) {
    return [&](std::size_t arrival, const auto& done) {
      const Future future = model->submit(inputs[arrival % inputs.size()]);
      future.when_ready([done, future] { done(!future.completion()->error()); });
    };
  });
}

Latencies step_sequences(const HeldModel& model, const std::map<std::string, std::string>& state,
                         const Request& request, int threads, double warm_seconds, double seconds) {
  const Inputs inputs = inputs_of(request);
  return closed_loop(threads, warm_seconds, seconds,
                     [&](int) { return [&, sequence = model->sequence(state)](std::size_t) { sequence(inputs); }; });
}

/// To, from and bytes.
using Copy = std::tuple<std::uintptr_t, std::uintptr_t, std::size_t>;
/// A graph, its stream, the copies to make before it, and those to make after.
using Replay = std::tuple<std::uintptr_t, std::uintptr_t, std::vector<Copy>, std::vector<Copy>>;

// A thread for each graph, in an open loop if there are `arrivals`.
Latencies replay_graphs(const std::vector<Replay>& replays, double warm_seconds, double seconds,
                        const Arrivals& arrivals) {
  device::Device& card = runtime::Card::get(0).device();
  const device::Driver& driver = device::Driver::get();
  auto* const synchronize = os::SharedLibrary("libcuda.so.1").require<CUresult(CUstream)>("cuStreamSynchronize");
  const auto copy_all = [](const std::vector<Copy>& copies) {
    for (const auto& [to, from, bytes] : copies)
      std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  };
  const auto make_call = [&](int thread) {
    return [&, &replay = replays[thread], current = card.make_current()](std::size_t) {
      auto* const stream = reinterpret_cast<CUstream>(std::get<1>(replay));
      copy_all(std::get<2>(replay));
      driver.check(driver.cuGraphLaunch(reinterpret_cast<CUgraphExec>(std::get<0>(replay)), stream), "launching");
      driver.check(synchronize(stream), "waiting");
      copy_all(std::get<3>(replay));
    };
  };
  const auto threads = static_cast<int>(replays.size());
  if (arrivals.empty()) return closed_loop(threads, warm_seconds, seconds, make_call);
  return open_loop(threads, warm_seconds, seconds, arrivals, [&](int thread) {
    return [call = make_call(thread)](std::size_t arrival, const auto& done) {
      call(arrival);
      done(true);
    };
  });
}

// The seconds that one thread needs to get `rounds` launches of every graph through the card.
double flood(const std::vector<Replay>& replays, int rounds) {
  device::Device& card = runtime::Card::get(0).device();
  const device::Driver& driver = device::Driver::get();
  const device::Handle current = card.make_current();
  const Time start = Clock::now();
  for (int round = 0; round < rounds; ++round) {
    for (const Replay& replay : replays) {
      driver.check(driver.cuGraphLaunch(reinterpret_cast<CUgraphExec>(std::get<0>(replay)),
                                        reinterpret_cast<CUstream>(std::get<1>(replay))),
                   "launching");
    }
  }
  for (const Replay& replay : replays) card.drain(reinterpret_cast<void*>(std::get<1>(replay)));
  return to_seconds(Clock::now() - start);
}

// Each thread copies its own part of `from` to `to`, a piece a call, and so never finds it in a cache.
Latencies copy_memory(std::uintptr_t to, std::uintptr_t from, std::size_t bytes, std::size_t piece, int threads,
                      double warm_seconds, double seconds) {
  const std::size_t pieces = bytes / piece / threads;
  return closed_loop(threads, warm_seconds, seconds, [&](int thread) {
    return [&, thread](std::size_t count) {
      const std::size_t start = (thread * pieces + count % pieces) * piece;
      copy_past_cache(reinterpret_cast<void*>(to + start), reinterpret_cast<void*>(from + start), piece);
    };
  });
}

}  // namespace

NB_MODULE(cpp_callers, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  module.def("call_models", call_models);
  module.def("submit_when_due", submit_when_due);
  module.def("step_sequences", step_sequences);
  module.def("replay_graphs", replay_graphs);
  module.def("copy_memory", copy_memory);
  module.def("flood", flood);
}
