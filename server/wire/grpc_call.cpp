#include "wire/grpc_call.hpp"

#include <arpa/inet.h>

#include "base/datatype.hpp"
#include "wire/compression.hpp"
#include "wire/protobuf_codec.hpp"
#include "wire/refusals.hpp"

namespace treadle::server {
namespace {

// Before each message: whether it is compressed, and its size.
constexpr std::size_t prefix_size = 5;

template <class Write>
void append_message(std::string& out, const Write& write) {
  const std::size_t start = out.size();
  out.append(prefix_size, '\0');
  try {
    write(out);
    if (out.size() - start > INT32_MAX) refuse(Code::too_large, "the reply is larger than gRPC's 2 GiB");
  } catch (...) {
    out.resize(start);
    throw;
  }
  const std::uint32_t size = htonl(out.size() - start - prefix_size);
  std::memcpy(&out[start + 1], &size, sizeof size);
}

std::string streamed_failure(std::string_view id, const std::exception& error) {
  std::string reply;
  append_message(reply, [&](std::string& out) { write_streamed_failure(id, failure_from(error).what(), out); });
  return reply;
}

const Failure& success() {
  static const Failure none(Code::ok, "");
  return none;
}

}  // namespace

GrpcCall::GrpcCall(Server& server, Loop& loop, std::function<void()> on_answer)
    : server_(server), loop_(loop), on_answer_(std::move(on_answer)), awaited_since_(loop.now()) {}

template <class Step>
void GrpcCall::guarded(const Step& step) {
  if (status_) return;
  if (!has_output()) output_moved_ = loop_.now();
  try {
    step();
  } catch (const std::exception& error) {
    end(failure_from(error));
  }
  unsent_.set(output_.size());
}

void GrpcCall::set_header(std::string_view name, std::string_view value) {
  if (name == ":path") path_ = value;
  if (name == "authorization") authorization_ = value;
  if (name == "grpc-encoding") coding_ = value;
}

void GrpcCall::begin(bool crowded) {
  guarded([&] {
    streams_ = path_ == "/inference.GRPCInferenceService/ModelStreamInfer";
    if (streams_) awaited_since_ = 0;
    if (!streams_ && path_ != "/inference.GRPCInferenceService/ModelInfer") operation_ = &grpc_operation(path_);
    require_access(server_.settings, operation_, crowded, authorization_);
  });
}

void GrpcCall::receive(std::string_view bytes) {
  guarded([&] {
    if (took_one_ && !streams_) return;
    if (input_.empty() && bytes.size() < Buffer::small) input_.reserve(Buffer::small);
    input_.append(bytes);
    take_messages();
  });
}

void GrpcCall::end_of_input() {
  input_ended_ = true;
  guarded([&] { take_messages(); });
}

void GrpcCall::resume() {
  guarded([&] { take_messages(); });
}

void GrpcCall::tick() {
  guarded([&] {
    input_.trim();
    take_messages();
    if (awaited_since_ != 0 && loop_.now() - awaited_since_ > server_.settings.client_seconds) {
      throw too_slow(server_.settings);
    }
  });
}

bool GrpcCall::is_full() const {
  constexpr std::size_t most_turns = 256;
  constexpr std::size_t most_unsent = std::size_t{1} << 20;
  return streams_ && !status_ && (turns_.size() >= most_turns || output_.size() - taken_ > most_unsent);
}

bool GrpcCall::is_stalled() const {
  return has_output() && loop_.now() - output_moved_ > server_.settings.client_seconds;
}

void GrpcCall::take_messages() {
  const std::size_t limit = largest_body(server_.settings, operation_);
  while (streams_ || !took_one_) {
    if (is_full()) {
      awaited_since_ = 0;  // It is the server that makes the client wait.
      return;
    }
    const std::string_view held = input_.view();
    const std::size_t size = held.size() < prefix_size ? 0 : ntohl(element_at<std::uint32_t>(held.substr(1), 0));
    if (size > limit) refuse_large(limit);
    if (held.size() < prefix_size + size) {
      if (input_ended_ && (!held.empty() || !streams_)) refuse(Code::invalid, "the call ended without a whole message");
      if (input_ended_ && turns_.empty()) end(success());
      if (held.empty()) return;
      if (awaited_since_ == 0) awaited_since_ = loop_.now();
      return input_.reserve_towards(prefix_size + size);
    }
    Buffer inflated;
    const bool compressed = held.front() != 0;
    if (compressed) inflate_into(inflated, held.substr(prefix_size, size), coding_, limit);
    took_one_ = true;
    awaited_since_ = 0;
    const std::string_view message = compressed ? inflated.view() : held.substr(prefix_size, size);
    streams_ ? take_streamed(message) : take(message);
    input_.consume(streams_ ? prefix_size + size : held.size());
  }
}

void GrpcCall::take(std::string_view message) {
  const auto answer = [this](const auto& write) {
    guarded([&] {
      append_message(output_, write);
      end(success());
    });
    inference_.reset();
    tell_session();
  };
  if (operation_ != nullptr) {
    alive_ = std::make_shared<char>();
    return administer(server_, loop_, {.operation = operation_, .grpc = true, .body = std::string(message)}, alive_,
                      [answer](const AdminReply& reply) {
                        answer([&](std::string& out) {
                          if (reply.code != Code::ok) throw Failure(reply.code, reply.body);
                          out += reply.body;
                        });
                      });
  }
  Request request;
  read_protobuf_request(message, request);
  inference_ = Inference::start(server_, loop_, request, [answer](const Inference& inference) {
    answer([&](std::string& out) { write_protobuf_reply(inference.reply(), out); });
  });
}

// A request's failure is its reply, and the stream goes on.
void GrpcCall::take_streamed(std::string_view message) {
  Turn& turn = turns_.emplace_back();
  Request request;
  try {
    read_protobuf_request(message, request);
    turn.inference = Inference::start(server_, loop_, request, [this, &turn](const Inference& inference) {
      try {
        append_message(turn.reply.emplace(), [&](std::string& out) { write_streamed_reply(inference.reply(), out); });
      } catch (const std::exception& error) {
        turn.reply = streamed_failure(inference.id(), error);
      }
      turn.unsent.set(turn.reply->size());
      turn.inference.reset();
      guarded([&] {
        send_finished_turns();
        take_messages();
      });
      tell_session();
    });
  } catch (const std::exception& error) {
    turn.reply = streamed_failure(request.id, error);
    turn.unsent.set(turn.reply->size());
    send_finished_turns();
  }
}

void GrpcCall::send_finished_turns() {
  for (; !turns_.empty() && turns_.front().reply; turns_.pop_front()) output_ += *turns_.front().reply;
}

std::size_t GrpcCall::take_output(std::span<char> room) {
  const std::size_t count = output_.copy(room.data(), room.size(), taken_);
  taken_ += count;
  output_moved_ = loop_.now();
  if (taken_ >= output_.size() / 2 && streams_) output_.erase(0, std::exchange(taken_, 0));
  constexpr std::size_t most_kept = std::size_t{256} << 10;
  if (output_.empty() && output_.capacity() > most_kept) output_.shrink_to_fit();
  unsent_.set(output_.size());
  return count;
}

void GrpcCall::tell_session() const {
  const auto tell = on_answer_;  // A copy, as the session may destroy this call.
  tell();
}

void GrpcCall::end(Failure status) {
  status_ = std::move(status);
  input_.clear();
  turns_.clear();
}

}  // namespace treadle::server
