#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "os/brief_mutex.hpp"
#include "runtime/request.hpp"

namespace treadle::worker {

/// Joins the rows of a model's small requests, so that many make the trip to the worker as one. The trip takes a few
/// microseconds of three threads, and so limits only a model that answers tens of thousands a second; no other's
/// requests are held. Where a bundle fails, each of its requests is sent again alone. Safe from any thread.
class Bundler {
 public:
  /// Sends an order that has its ticket, as a suspect if so told.
  using Send = std::function<std::shared_ptr<runtime::Completion>(runtime::Order&, bool is_suspect)>;

  /// `counters` count the model's requests, and must outlive this.
  Bundler(runtime::Batching batching, Outputs::Specs specs, const runtime::Counters& counters, Send send);

  /// Whether the order may share a trip, and the model is being asked often enough for that to pay.
  [[nodiscard]] bool wants(const runtime::Order& order);
  /// Takes a copy of the inputs, and the ticket, of an order that it `wants`.
  void add(runtime::Order& order, const std::shared_ptr<runtime::Completion>& completion);
  /// Sends what it holds.
  void flush() noexcept;

 private:
  struct Party;

  [[nodiscard]] bool is_thronged();
  [[nodiscard]] std::shared_ptr<Party> take_if_due();
  [[nodiscard]] std::shared_ptr<Party> take();
  void send(const std::shared_ptr<Party>& party, bool is_suspect = false) noexcept;
  void end(Party& party, runtime::Completion& trip) noexcept;
  void hand_out(Party& party, const std::vector<Tensor>& results) const;
  void send_apart(Party& party, bool are_suspects);

  runtime::Batching batching_;
  bool suits_;
  Outputs::Specs specs_;
  const runtime::Counters& counters_;
  Send send_;
  std::atomic<Time> last_look_{};
  std::atomic<bool> is_thronged_{false};

  alignas(64) os::BriefMutex mutex_;
  std::uint64_t ended_at_last_look_ = 0;
  /// The requests in bundles that have been sent and have not ended. While there are none, nothing is held.
  std::size_t away_ = 0;
  std::shared_ptr<Party> held_;
};

}  // namespace treadle::worker
