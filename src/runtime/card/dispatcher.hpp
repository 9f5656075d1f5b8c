#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "core/time.hpp"
#include "os/flag.hpp"

namespace treadle::runtime {

/// One card's thread. It polls while anything is in flight there and sleeps otherwise, and never runs Python or a
/// user's code. Safe from any thread; never destroyed.
class Dispatcher {
 public:
  enum class Activity { idle, waiting, progressed };

  /// A model on the card.
  class Client {
   public:
    /// Ends what has run and starts what is due. Must neither block nor throw.
    virtual Activity poll(Time now) = 0;

   protected:
    ~Client() = default;
  };

  /// `when_stalled` is called about once a millisecond while work waits and none ends.
  explicit Dispatcher(std::function<void()> when_stalled) : when_stalled_(std::move(when_stalled)) {}

  void add(Client& client);
  /// Once this returns, the client is not being polled.
  void remove(Client& client);
  /// Has the clients polled again soon.
  void notify() noexcept { called_.set(); }

 private:
  void serve();
  Activity poll_all(Time now);
  [[nodiscard]] std::unique_lock<std::mutex> lock_for_change();

  std::function<void()> when_stalled_;
  os::Flag called_;
  std::atomic<int> changes_waiting_{0};
  std::mutex mutex_;
  std::vector<Client*> clients_;
  bool started_ = false;
};

}  // namespace treadle::runtime
