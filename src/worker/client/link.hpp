#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/admission.hpp"
#include "runtime/completion.hpp"
#include "worker/client/arena.hpp"

namespace treadle::worker {

/// One thing asked of a worker. It is kept, to be sent again, until the worker is done with it. A plain value.
struct Call {
  Message message;
  /// The message's tensors, and then room for the results.
  Block block;
  /// Gets the results, which lie in shared memory, or the error: once, on a thread that it must not keep waiting.
  std::function<void(std::vector<Tensor>, std::exception_ptr)> answer;
};

/// Lays `inputs` out in a new block, with `room` after them.
[[nodiscard]] Call make_call(Arena& arena, Header header, std::span<const TensorView> inputs, std::size_t room);

/// This process's connection to one card's worker, which it makes again whenever the worker is replaced.
/// Safe from any thread; never destroyed.
class Link {
 public:
  /// A model, as the link needs to know it. Its functions must not call the link.
  class Tenant {
   public:
    virtual ~Tenant() = default;
    virtual void lose_worker() = 0;
    /// No new worker could be started.
    virtual void lose_link(const std::exception_ptr& error) = 0;
    virtual void hear(Kind kind, std::string text) = 0;
    /// If so, a new worker is not asked to load it.
    [[nodiscard]] virtual bool is_broken() const noexcept = 0;
    /// The call that loads it.
    [[nodiscard]] virtual Call opening() = 0;
  };

  [[nodiscard]] static Link& to(int card);
  explicit Link(int card) : card_(card) {}

  [[nodiscard]] Arena& arena() noexcept { return arena_; }

  /// Sends the tenant's `opening`, now and to every later worker until `leave`. May be repeated.
  void open(std::uint64_t model, std::shared_ptr<Tenant> tenant);
  /// Ends what is left of the model's calls with `reason`.
  void leave(std::uint64_t model, const std::exception_ptr& reason);
  /// Ends the model's calls with `reason`.
  void drop(std::uint64_t model, const std::exception_ptr& reason);

  /// Returns the call's number.
  std::uint64_t send(Call call);
  /// Nobody waits for this call any more.
  void abandon(std::uint64_t number);
  /// A message that needs no answer, and means nothing to a later worker.
  void tell(const Message& message);
  /// The worker was too slow to say how it is. It then counts as silent until the link has let go of `question`.
  void note_unanswered(std::weak_ptr<void> question);
  [[nodiscard]] bool is_silent();
  /// Takes the worker's messages on this thread for a moment, until `completion` has ended.
  void listen(const runtime::Completion& completion, Time until);

 private:
  struct Sent : Call {
    /// Where the results go, if the block had no room for them.
    Block spill;
    bool is_abandoned = false;
    bool is_on_trial = false;
    /// The workers that have ended while it waited.
    int endings = 0;
  };

  using Calls = std::unordered_map<std::uint64_t, Sent>;

  std::uint64_t send_locked(Call call);
  void connect();
  void reconnect(const std::shared_ptr<Channel>& ended);
  void resend();
  void disconnect();
  static void note_ending(Sent& call);
  void handle(const Channel* from, Message message);
  static void finish(Sent call, Message message);
  void greet(std::unique_lock<os::BriefMutex>& lock, const std::string& last_ending);
  void give_room(Sent& call, std::size_t bytes);
  [[nodiscard]] static std::vector<Tensor> results_of(const Sent& call, std::vector<TensorView> views);

  int card_;
  Arena arena_;

  /// Held while a supervisor starts, when there is nothing else for the link to do.
  os::BriefMutex mutex_;
  std::shared_ptr<Channel> channel_;
  bool is_greeted_ = false;
  int silent_workers_ = 0;
  std::weak_ptr<void> unanswered_;
  std::map<std::uint64_t, std::shared_ptr<Tenant>> tenants_;
  Calls calls_;
  std::uint64_t calls_made_ = 0;
  /// Calls that end with a worker. They wait for the next one, which knows why, and shows that the last has gone.
  std::vector<Sent> buried_;
  /// Calls that were still out when the last model left. Their worker may write to them until their channel ends.
  std::map<const Channel*, Calls> orphans_;
};

}  // namespace treadle::worker
