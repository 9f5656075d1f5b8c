#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>

#include "device/budget.hpp"
#include "runtime/card/staging.hpp"

namespace treadle::runtime {

/// One model's requests that go by copy engine. Each takes card memory from then until it ends, so the back of a long
/// queue waits here, in pinned memory, and follows as the front ends. Safe from any thread.
class Backlog {
 public:
  using Next = std::function<void(std::unique_ptr<Request>)>;

  /// `next` gets each request once its upload has started, or it has to do without.
  Backlog(Card& card, const Signature& signature, const device::Budget& budget, Next next)
      : card_(card), signature_(signature), budget_(budget), next_(std::move(next)) {}

  /// Takes a request whose inputs and results are staged, unless it throws.
  void add(std::unique_ptr<Request>& request, PinnedInputs inputs, Traffic traffic);
  /// For the dispatcher.
  Dispatcher::Activity poll();
  /// Takes out all that wait, or only those that have ended already.
  [[nodiscard]] schedule::Jobs take(bool only_abandoned);

 private:
  struct Waiting {
    std::unique_ptr<Request> request;
    PinnedInputs inputs;
    std::size_t bytes;
  };

  [[nodiscard]] std::size_t room() const;
  /// Counts `bytes` among those ahead, if they fit. Needs the mutex.
  [[nodiscard]] bool make_room(std::size_t bytes);
  /// The request then holds those `bytes` until it ends.
  void set_off(Request& request, const PinnedInputs& inputs, std::size_t bytes, Traffic traffic);

  Card& card_;
  const Signature& signature_;
  const device::Budget& budget_;
  Next next_;
  std::atomic<std::size_t> bytes_ahead_{0};
  os::BriefMutex mutex_;
  std::deque<Waiting> waiting_;
  std::atomic<bool> any_{false};
};

}  // namespace treadle::runtime
