#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "os/brief_mutex.hpp"
#include "runtime/request.hpp"

namespace treadle::runtime {

/// Joins the rows of a model's small requests, so that many make one trip: to a worker, or from a `map` to the lanes.
/// A trip takes some microseconds, and so limits only a model that answers tens of thousands a second; no other's
/// requests are held. Where a bundle fails, each of its requests is sent again alone. Safe from any thread.
class Bundler {
 public:
  /// Sends an order that has its ticket, as a suspect if so told.
  using Send = std::function<std::shared_ptr<Completion>(Order&, bool is_suspect)>;

  struct Policy {
    /// The answers a second, and the requests pending, from which bundles pay.
    double least_rate;
    std::uint64_t least_pending;
    /// A bundle that is not full goes once this many times its requests are as many as those that are away.
    std::size_t haste;
    /// How long nothing is held after a bundle that cost more than it saved.
    Duration rest;
  };
  /// A fifth of the requests at most are held, as each has a caller who waits.
  static constexpr Policy for_callers{50'000, 16, 4, {}};
  /// One thread is the limit, and it calls `flush` before it waits.
  static constexpr Policy for_maps{30'000, 0, 0, std::chrono::milliseconds(100)};

  /// `counters` count the model's requests.
  Bundler(Policy policy, Batching batching, Outputs::Specs specs, std::shared_ptr<Counters> counters, Send send);

  /// Whether the order may share a trip, and the model is being asked often enough for that to pay.
  [[nodiscard]] bool wants(const Order& order);
  /// Takes a copy of the inputs, and the ticket, of an order that it `wants`.
  [[nodiscard]] std::shared_ptr<Completion> add(Order& order);
  /// Sends what it holds.
  void flush() noexcept;

 private:
  struct Party;

  void hold(Order& order, const std::shared_ptr<Completion>& completion);
  [[nodiscard]] bool is_thronged();
  void rest() noexcept { resting_until_ = Clock::now() + policy_.rest; }
  [[nodiscard]] std::shared_ptr<Party> take_if_due();
  [[nodiscard]] std::shared_ptr<Party> take();
  void send(const std::shared_ptr<Party>& party, bool is_suspect = false) noexcept;
  [[nodiscard]] std::shared_ptr<Completion> start_trip(Party& party, bool is_suspect);
  void end(Party& party, Completion& trip) noexcept;
  void hand_out(Party& party, const std::vector<Tensor>& results);
  void send_apart(Party& party, bool are_suspects);

  Policy policy_;
  Batching batching_;
  bool suits_;
  Outputs::Specs specs_;
  std::shared_ptr<Counters> counters_;
  Send send_;
  std::atomic<Time> last_look_{};
  std::atomic<Time> resting_until_{};
  std::atomic<bool> is_thronged_{false};

  alignas(64) os::BriefMutex mutex_;
  std::uint64_t ended_at_last_look_ = 0;
  /// The requests in bundles that have been sent and have not ended. While there are none, nothing is held.
  std::size_t away_ = 0;
  std::shared_ptr<Party> held_;
};

}  // namespace treadle::runtime
