#pragma once

#include <chrono>
#include <forward_list>
#include <functional>
#include <memory>
#include <optional>

#include "base/unsent.hpp"
#include "inference/request.hpp"
#include "server.hpp"

namespace treadle::server {

/// One request on its way through a model. For its loop's thread.
class Inference {
 public:
  /// Told of the end, once, on the loop's thread and never inside `start`.
  using Done = std::function<void(const Inference&)>;

  struct Abandon {
    void operator()(Inference* inference) const noexcept { inference->abandon(); }
  };
  /// Dropping it before `done` cancels the request, and `done` is then not called. It may be dropped inside `done`.
  using Handle = std::unique_ptr<Inference, Abandon>;

  /// Checks and submits the request, whose memory is free again on return. Throws if it is refused.
  [[nodiscard]] static Handle start(Server& server, Loop& loop, Request& request, Done done);

  /// Started and not yet ended, on all loops. Safe from any thread.
  [[nodiscard]] static int under_way() noexcept;

  /// For `done`. Throws the request's failure, if it had one.
  [[nodiscard]] const Reply& reply() const;
  [[nodiscard]] const std::string& id() const noexcept { return id_; }

 private:
  Inference(Server& server, Loop& loop, Served served, Done done);

  void submit(Request& request, std::optional<Sequences::Open> sequence);
  void complete();
  void build_reply();
  void abandon() noexcept;

  Server& server_;
  Loop& loop_;
  Served served_;
  Done done_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::string id_;
  Unsent unsent_id_;
  std::vector<RequestOutput> wanted_;
  bool binary_ = false;
  std::int64_t rows_ = 1;
  std::optional<Future> future_;

  Outputs outputs_;
  std::forward_list<std::string> texts_;
  Reply reply_;
  std::optional<Failure> failure_;
  /// The handle, and the model until the request has ended. The last to let go deletes it.
  int owners_ = 2;
};

}  // namespace treadle::server
