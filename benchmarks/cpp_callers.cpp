// Closed loops on C++ threads, for models and graphs that Python has set up. Each returns every call's seconds.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <latch>

#include "bindings.hpp"
#include "core/time.hpp"
#include "device/cuda/driver.hpp"
#include "os/shared_library.hpp"
#include "runtime/card/card.hpp"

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

// `make_call(thread)` gives that thread's call, which takes the number of calls that it has made.
template <class MakeCall>
Latencies closed_loop(int threads, double warm_seconds, double seconds, const MakeCall& make_call) {
  const nb::gil_scoped_release released;
  std::latch ready(threads + 1);
  std::promise<Time> starting;
  const std::shared_future<Time> start = starting.get_future();
  std::vector<std::future<Latencies>> callers;
  callers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    callers.push_back(std::async(std::launch::async, [&, thread, start] {
      ready.count_down();
      auto call = make_call(thread);
      const Time from = start.get();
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
    }));
  }
  ready.arrive_and_wait();
  starting.set_value(Clock::now() + from_seconds(warm_seconds));
  Latencies all;
  for (auto& caller : callers) std::ranges::copy(caller.get(), std::back_inserter(all));
  return all;
}

// Thread t goes through the requests from the t-th on; with `own`, it sends only that one.
Latencies call_model(const HeldModel& model, const std::vector<Request>& requests, bool own, int threads,
                     double warm_seconds, double seconds) {
  std::vector<Inputs> inputs;
  std::ranges::transform(requests, std::back_inserter(inputs), inputs_of);
  return closed_loop(threads, warm_seconds, seconds, [&](int thread) {
    return [&, thread](std::size_t count) { (*model)(inputs[(thread + (own ? 0 : count)) % inputs.size()]); };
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

// A thread for each graph.
Latencies replay_graphs(const std::vector<Replay>& replays, double warm_seconds, double seconds) {
  device::Device& card = runtime::Card::get(0).device();
  const device::Driver& driver = device::Driver::get();
  auto* const synchronize = os::SharedLibrary("libcuda.so.1").require<CUresult(CUstream)>("cuStreamSynchronize");
  const auto copy_all = [](const std::vector<Copy>& copies) {
    for (const auto& [to, from, bytes] : copies)
      std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  };
  return closed_loop(static_cast<int>(replays.size()), warm_seconds, seconds, [&](int thread) {
    return [&, &replay = replays[thread], current = card.make_current()](std::size_t) {
      auto* const stream = reinterpret_cast<CUstream>(std::get<1>(replay));
      copy_all(std::get<2>(replay));
      driver.check(driver.cuGraphLaunch(reinterpret_cast<CUgraphExec>(std::get<0>(replay)), stream), "launching");
      driver.check(synchronize(stream), "waiting");
      copy_all(std::get<3>(replay));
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

}  // namespace

NB_MODULE(cpp_callers, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  module.def("call_model", call_model);
  module.def("step_sequences", step_sequences);
  module.def("replay_graphs", replay_graphs);
  module.def("flood", flood);
}
