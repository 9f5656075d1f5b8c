#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "admin/operations.hpp"
#include "base/unsent.hpp"
#include "inference/inference.hpp"

namespace treadle::server {

/// One gRPC call, as bytes in and bytes out: its messages' framing, their order, and its status. It knows nothing of
/// HTTP/2. Destroying it cancels its requests. For its loop's thread.
class GrpcCall {
 public:
  /// `on_answer` is told when there is more to send, unless that came of a call to one of these methods.
  GrpcCall(Server& server, Loop& loop, std::function<void()> on_answer);

  void set_header(std::string_view name, std::string_view value);
  void begin(bool crowded);
  void receive(std::string_view bytes);
  void end_of_input();
  /// Goes on with messages that waited for room.
  void resume();
  /// A few times a second. Ends a call whose client is too slow.
  void tick();

  /// Whether it has all the requests that it should, so that the client should be made to wait.
  [[nodiscard]] bool is_full() const;
  [[nodiscard]] bool has_output() const { return output_.size() > taken_; }
  std::size_t take_output(std::span<char> room);
  /// Set once there will be no more output.
  [[nodiscard]] const std::optional<Failure>& status() const { return status_; }
  /// Whether output has lain untaken for too long.
  [[nodiscard]] bool is_stalled() const;

 private:
  /// A streamed request. Replies leave in the order that requests came.
  struct Turn {
    Inference::Handle inference;
    std::optional<std::string> reply;
    Unsent unsent;
  };

  template <class Step>
  void guarded(const Step& step);
  void take_messages();
  void take(std::string_view message);
  void take_streamed(std::string_view message);
  void send_finished_turns();
  void tell_session() const;
  void end(Failure status);

  Server& server_;
  Loop& loop_;
  std::function<void()> on_answer_;
  std::string path_;
  std::string authorization_;
  std::string coding_;
  /// Null for inference.
  const Operation* operation_ = nullptr;
  bool streams_ = false;

  Buffer input_;
  bool input_ended_ = false;
  bool took_one_ = false;
  /// When the message that is awaited began to be, or 0.
  double awaited_since_;
  Inference::Handle inference_;
  std::list<Turn> turns_;
  std::shared_ptr<void> alive_;

  std::string output_;
  std::size_t taken_ = 0;
  Unsent unsent_;
  double output_moved_ = 0;
  std::optional<Failure> status_;
};

}  // namespace treadle::server
