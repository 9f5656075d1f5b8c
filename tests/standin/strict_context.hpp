#pragma once

#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"
#include "toys.hpp"

namespace treadle::standin {

/// What an engine shares with its contexts and their work. Safe from any thread.
struct LoadedToy {
  const Toy toy;
  Probe& probe;
  SimulatedCard& card;
  /// Its contexts keep the graphs of earlier shapes valid, unless the toy `forgets`.
  bool is_rtx = false;
  std::atomic<int> contexts{0};
  std::atomic<int> compiling{0};

  void require_current() const;
  /// The activation memory for a first input of this shape.
  [[nodiscard]] std::size_t arena_bytes(const Shape& shape) const;
  [[nodiscard]] const ShapeRange& range(const std::string& input, int profile) const;
};

/// Begins a call that may be failed on purpose: see sabotage.hpp.
void attempt_tensorrt(const char* call);

[[nodiscard]] std::unique_ptr<backend::trt::Context> make_strict_context(std::shared_ptr<LoadedToy> loaded,
                                                                         bool specialised);

}  // namespace treadle::standin
