#pragma once

#include <atomic>

#include "runtime/lane_pool.hpp"
#include "runtime/service.hpp"
#include "vision/recipe.hpp"

namespace treadle::vision {

/// A detector's work on one device. A lane takes one picture from its file to its boxes, and waits at each step, so
/// batches form where lanes meet: at the JPEG hardware and at the model. Safe from any thread.
class Station {
 public:
  /// `card` is null for the host. The model and the recipe must outlive it.
  Station(runtime::Service& model, const Recipe& recipe, runtime::Card* card);

  /// Takes what it needs of the order's picture, and runs the request here or queues it. If this throws, the request
  /// was not taken.
  void accept(std::unique_ptr<runtime::Request>& request, const runtime::Order& order);

  [[nodiscard]] runtime::Card* card() const noexcept { return card_; }
  [[nodiscard]] runtime::LanePool& lanes() noexcept { return lanes_; }
  [[nodiscard]] int size() const noexcept { return lanes_.size(); }
  /// Requests queued or running.
  [[nodiscard]] long load() const noexcept { return presence_.use_count() - 1; }

 private:
  class HostLane;
  class CardLane;

  /// Whether the request now refers to nothing of the caller's.
  bool stage_for_card(runtime::Request& request) const;
  [[nodiscard]] TensorView as_rgb(const TensorView& pixels) const;

  runtime::Service& model_;
  const Recipe& recipe_;
  runtime::Card* card_;
  std::shared_ptr<void> presence_ = std::make_shared<char>();
  /// Whether the last picture took so long that a caller who may be interrupted should not run the next itself.
  std::atomic<bool> is_slow_{false};
  runtime::LanePool lanes_;
};

}  // namespace treadle::vision
