#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "runtime/service.hpp"
#include "worker/host/reply.hpp"
#include "worker/host/worker.hpp"
#include "worker/recipe.hpp"

namespace treadle::worker {

/// The worker's side of one client process. One thread serves it, and its calls end on any.
class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(Worker& worker) : worker_(worker) {}

  /// Until the client has gone.
  void serve(os::Descriptor socket, const os::Descriptor& memory);
  /// Why one of its requests counts as hung, or empty. For one thread, which calls it every `interval`.
  [[nodiscard]] std::string check_for_hang(Duration interval);

 private:
  using Call = std::shared_ptr<Reply>;
  using Shared = std::shared_ptr<Hosted>;

  /// A call that the client may yet cancel or give room to.
  struct Open {
    Call call;
    Shared hosted;
    /// Set once it has been handed to the model.
    std::shared_ptr<runtime::Completion> completion;
    Duration running{};
    bool wants_room = false;
  };
  struct Stream {
    std::uint64_t model = 0;
    std::shared_ptr<runtime::Steps> steps;
    std::uint64_t next_step = 0;
  };

  void handle(Message message);
  void begin(const Call& call, std::string text);
  void open(const Call& call);
  void load(const Call& call, const Shared& hosted, Recipe recipe);
  void answer_once_loaded(const Call& call, const Shared& hosted);
  void close(const Call& call, Shared hosted);
  void queue(const Call& call, const Shared& hosted, const std::string& text);
  void start(const Call& call, const Shared& hosted, const std::string& text);
  [[nodiscard]] std::shared_ptr<runtime::Completion> submit(const Call& call, runtime::Service& model);
  /// Null where the steps before it ran in another worker.
  [[nodiscard]] std::shared_ptr<runtime::Completion> step(const Call& call, runtime::Service& model,
                                                          const std::string& sources);
  void end(const Call& call, const Shared& hosted, runtime::Completion& completion);
  void answer(const Call& call, std::vector<Tensor> results);
  /// Runs `body`, and fails the call with what it throws.
  template <class Body>
  void attempt(const Call& call, const Body& body) noexcept;
  [[nodiscard]] Open take_open(std::uint64_t call);

  Worker& worker_;
  std::shared_ptr<Channel> channel_;
  /// These two are only for the thread that serves.
  Slabs slabs_;
  std::map<std::uint64_t, Shared> models_;

  alignas(64) os::BriefMutex mutex_;
  std::unordered_map<std::uint64_t, Open> open_;
  std::map<std::uint64_t, Stream> streams_;
  std::atomic<bool> has_ended_{false};
};

}  // namespace treadle::worker
