#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/card/card.hpp"
#include "runtime/request.hpp"

namespace treadle::runtime {

/// Requests whose transfers have not ended. The host waits for these, by polling, and no lane does: a stream that
/// waits on the card also stalls the others that share its hardware queue. Safe from any thread.
class Waitlist {
 public:
  using Next = std::function<void(std::unique_ptr<Request>)>;

  /// `next` gets each request once its transfers have ended, it is given up, or the card is lost.
  Waitlist(Card& card, Next next) : card_(card), next_(std::move(next)) {}

  void add(std::unique_ptr<Request> request);
  /// For the dispatcher.
  Dispatcher::Activity poll();
  [[nodiscard]] schedule::Jobs take_all();

 private:
  [[nodiscard]] bool has_ended(Transfer& transfer);

  Card& card_;
  Next next_;
  os::BriefMutex mutex_;
  std::vector<std::unique_ptr<Request>> waiting_;
  std::atomic<bool> any_{false};
  /// The streams on which this poll has found work unfinished.
  std::vector<void*> behind_;
};

}  // namespace treadle::runtime
