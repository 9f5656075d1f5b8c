#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/engine.hpp"
#include "runtime/request.hpp"
#include "treadle/stats.hpp"

namespace treadle::runtime {

class Samples;

/// What a replica has measured for requests of one shape. Constant once published, and then safe from any thread.
struct Prepared {
  virtual ~Prepared() = default;

  std::string key;
  schedule::Costs costs;
  /// What a row's results take while its request is queued.
  std::size_t result_bytes = 0;
  /// For people.
  std::string description;
  const Prepared* older = nullptr;
  /// Set if its graphs stop answering rightly when a later shape is captured.
  std::atomic<bool> withdrawn{false};
};

/// One shape to prepare for.
struct Preparation {
  std::string key;
  /// Requests of that shape and their right answers: of one row each, if `batching`.
  const Samples& samples;
  const Batching* batching;
  /// The batch sizes worth measuring, rising.
  std::vector<std::int64_t> sizes;
  /// Runs a request exactly as it is given.
  std::function<std::vector<Tensor>(std::vector<TensorView>)> run;
  /// The most graph lanes that the shape is worth, unless the user named a number.
  int most_lanes = 1;
};

/// A model on one device, with its queue and lanes. Safe from any thread, but `prepare` and `release` one at a time.
class Replica {
 public:
  virtual ~Replica() = default;

  /// A copy that stays valid after `release`.
  [[nodiscard]] virtual const backend::Facts& facts() const noexcept = 0;
  /// Null on the host.
  [[nodiscard]] virtual Card* card() const noexcept = 0;
  [[nodiscard]] virtual bool runs_users_code() const noexcept = 0;
  /// The most lanes to keep busy with batches that were not measured.
  [[nodiscard]] virtual int batch_lanes() const noexcept = 0;

  /// Copies the order's inputs to where lanes read them, at the shapes that `request->inputs` has, and queues the
  /// request or runs it. If this throws, the request was not taken.
  virtual void accept(std::unique_ptr<Request>& request, const Order& order) = 0;
  /// Ends the queued requests with `reason`; or, given none, clears out those that have ended already.
  virtual void drop_queued(const std::exception_ptr& reason) = 0;

  /// Measures, and on a card captures, batches of one shape. Returns whether sharing batches pays.
  virtual bool prepare(const Preparation& preparation) = 0;
  /// Frees what only `prepare` and the trials needed.
  virtual void settle() = 0;
  /// Frees the model. Nothing may be queued or running.
  virtual void release() = 0;

  [[nodiscard]] virtual std::string describe() const = 0;
  virtual void add_memory_to(Stats& stats) const = 0;

  /// The newest; the rest follow through `older`.
  [[nodiscard]] const Prepared* prepared() const noexcept { return newest_.load(std::memory_order_acquire); }
  [[nodiscard]] const Prepared* find_prepared(std::string_view key) const noexcept {
    const Prepared* found = prepared();
    while (found != nullptr && (found->key != key || found->withdrawn)) found = found->older;
    return found;
  }

  /// Requests queued or running.
  [[nodiscard]] long load() const noexcept { return presence_.use_count() - 1; }
  /// Counts in `load` for as long as it is held.
  [[nodiscard]] const std::shared_ptr<void>& presence() const noexcept { return presence_; }

 protected:
  void publish(std::unique_ptr<Prepared> prepared) {
    prepared->older = newest_;
    newest_ = all_prepared_.emplace_back(std::move(prepared)).get();
  }

 private:
  std::shared_ptr<void> presence_ = std::make_shared<char>();
  std::vector<std::unique_ptr<Prepared>> all_prepared_;
  std::atomic<const Prepared*> newest_{nullptr};
};

/// Such as "rows x lanes 1x8 2x4; 0.700 ms alone, 9000 rows/s at 2x4".
[[nodiscard]] std::string describe_costs(const schedule::Costs& costs);

}  // namespace treadle::runtime
