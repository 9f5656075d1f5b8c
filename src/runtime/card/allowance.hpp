#pragma once

#include <cstddef>

#include "device/budget.hpp"

namespace treadle::runtime {

/// How much of a card one model may spend on lanes that it could do without. A card runs only so many lanes at once,
/// so the models on it draw on one pool, and each leaves most of what it finds there to those loaded later.
/// Safe from any thread.
class Allowance {
 public:
  /// The budget holds the weights by now, and nothing else.
  explicit Allowance(const device::Budget& budget);
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  /// Whether the model may spend `bytes` more on its lane of this number, counted from 0.
  [[nodiscard]] bool covers(std::size_t lane, std::size_t bytes) const;
  /// The part of a limit that is for graphs. The other half is for plain runs.
  [[nodiscard]] std::size_t for_graphs() const noexcept;

 private:
  [[nodiscard]] std::size_t spent() const noexcept;
  /// What the card's other models have left of a pool of this size.
  [[nodiscard]] std::size_t left_of(std::size_t pool) const;

  const device::Budget& budget_;
  std::size_t weights_;
};

}  // namespace treadle::runtime
