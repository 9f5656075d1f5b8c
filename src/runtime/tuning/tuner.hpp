#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <span>

#include "runtime/routing.hpp"
#include "runtime/tuning/patterns.hpp"

namespace treadle::runtime {

/// Runs one model's trials and has its replicas prepare shapes; what it finds is the model's tactics.
/// Safe from any thread. Tuning takes a lock of its own, which no request waits for.
class Tuner {
 public:
  /// Runs a request on one replica, exactly as it is given.
  using RunOn = std::function<std::vector<Tensor>(Replica&, std::vector<TensorView>)>;

  /// `replicas` and `options` must outlive the tuner.
  Tuner(std::span<const std::unique_ptr<Replica>> replicas, const LoadOptions& options, RunOn run);

  /// Valid for as long as the tuner lives.
  [[nodiscard]] const Tactics& tactics() const noexcept { return *tactics_.load(std::memory_order_acquire); }
  [[nodiscard]] Subject subject(Replica& replica) const;

  /// The trials, and the shapes that are known at load.
  void start();
  void warm_up(const std::vector<Shape>& shapes);

  /// True for one caller at a time, while retries are left, who must then call `retry` or `forgo_retry`.
  [[nodiscard]] bool claim_retry() noexcept { return !retrying_.exchange(true); }
  void forgo_retry() noexcept { retrying_ = false; }
  /// Tries batching on a real request. Captures nothing, as the user's other threads may be using the card.
  void retry(const Pattern& request) noexcept;

  [[nodiscard]] std::string describe() const;

 private:
  /// How much of the model's traffic a shape is likely to be, and so how many graphs it is worth.
  enum class Share { all, some, perhaps };

  const Tactics& publish(Tactics tactics);
  void decide(const Pattern& pattern, bool capture, Share share);
  void prepare(const Pattern& pattern, bool capture, Share share);
  void try_prepare(const Pattern& pattern, bool capture, Share share);
  void settle();
  void report(std::string_view step) const;

  std::span<const std::unique_ptr<Replica>> replicas_;
  const Signature& signature_;
  const LoadOptions& options_;
  RunOn run_;

  std::mutex mutex_;
  /// All that were ever published, as requests in flight refer to them. Bounded by the retries and shapes allowed.
  std::deque<Tactics> history_;
  std::atomic<const Tactics*> tactics_{nullptr};
  std::atomic<bool> retrying_{false};
  int retries_ = 0;
  std::vector<std::string> keys_tried_;
};

}  // namespace treadle::runtime
