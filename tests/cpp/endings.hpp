// The ways in which a program may end while it has a model. Shared by the simulated and the real card's tests.
#pragma once

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "treadle/treadle.hpp"

namespace treadle::test {

struct Manner {
  const char* name;
  int status;
};

inline constexpr std::array manners{Manner{"return", 0},
                                    Manner{"static_model", 0},
                                    Manner{"call_from_static_destructor", 0},
                                    Manner{"exit_with_work_queued", 3},
                                    Manner{"threads_still_calling", 0},
                                    Manner{"exit_from_thread", 4},
                                    Manner{"exit_from_callback", 5},
                                    Manner{"close_from_callback", 0},
                                    Manner{"thread_still_loading", 0},
                                    Manner{"signal", 128 + SIGTERM}};

/// Zeros, with an extent of 1 wherever it may vary.
inline std::vector<Tensor> zeros_for(const Model& model) {
  std::vector<Tensor> request;
  for (TensorSpec spec : model.inputs()) {
    for (std::int64_t& extent : spec.shape) extent = extent == -1 ? 1 : extent;
    const Tensor& tensor = request.emplace_back(spec.dtype, spec.shape);
    std::memset(tensor.data(), 0, tensor.bytes());
  }
  return request;
}

/// Made before any model, so destroyed after Treadle has stopped. One thread.
struct LateCaller {
  ~LateCaller() {
    try {
      if (call) call();
    } catch (const Closed&) {
      return;  // A typed error is as good as an answer.
    }
  }
  std::function<void()> call;
};

/// The body of a `main` that ends in that manner. It must be silent, and give the manner's status.
inline int end_in_manner(std::string_view manner, const std::function<Model()>& load_model) {
  alarm(120);
  static LateCaller late;
  const Model model = load_model();
  const auto submit = [model, request = zeros_for(model)] {
    return model.submit(std::vector<TensorView>(request.begin(), request.end()));
  };
  const auto call = [model, request = zeros_for(model)] {
    return model(std::vector<TensorView>(request.begin(), request.end()));
  };
  const auto keep_calling = [&] {
    for (int i = 0; i < 4; ++i) {
      std::thread([call, submit, i] {
        while (true) std::ignore = i % 2 == 0 ? call() : submit().get();
      }).detach();
    }
    while (model.stats().requests < 20) std::this_thread::yield();
  };
  const auto never_return = [] {
    while (true) pause();
  };
  call();

  if (manner == "static_model") {
    static const Model kept = model;
    static const Outputs result = call();
    static const Future future = submit();
  } else if (manner == "call_from_static_destructor") {
    late.call = call;
  } else if (manner == "exit_with_work_queued") {
    for (int i = 0; i < 50; ++i) submit().then([call](const Future&) { call(); });
    std::exit(3);
  } else if (manner == "threads_still_calling") {
    keep_calling();
  } else if (manner == "exit_from_thread") {
    keep_calling();
    std::thread([] { std::exit(4); }).detach();
    while (true) call();
  } else if (manner == "exit_from_callback") {
    keep_calling();
    submit().then([](const Future&) { std::exit(5); });
    never_return();
  } else if (manner == "close_from_callback") {
    submit().then([model](const Future&) { model.close(); });
  } else if (manner == "thread_still_loading") {
    std::thread([load_model] {
      while (true) load_model();
    }).detach();
    call();
  } else if (manner == "signal") {
    keep_calling();
    kill(getpid(), SIGTERM);
    never_return();
  }
  return 0;
}

}  // namespace treadle::test
