#include <fmt/compile.h>

#include <charconv>

#include "admin/operations.hpp"
#include "base/text.hpp"
#include "inference/inference.hpp"
#include "wire/compression.hpp"
#include "wire/http_head.hpp"
#include "wire/json_codec.hpp"
#include "wire/refusals.hpp"
#include "wire/sessions.hpp"

namespace treadle::server {
namespace {

constexpr std::string_view json_type = "Content-Type: application/json\r\n";

// HTTP/1.1: one request at a time. It goes on reading meanwhile, to see the client leave.
class HttpSession final : public Session {
 public:
  HttpSession(Server& server, Connection& connection, bool metrics)
      : server_(server),
        connection_(connection),
        metrics_(metrics),
        parser_(server.settings.max_body),
        deadline_(now() + (connection.crowded() ? 1 : server.settings.client_seconds)) {}

  std::span<char> room() override {
    if (!awaits_sized_body()) input_.reserve(Buffer::small);
    return input_.room();
  }

  void received(std::size_t bytes) override {
    input_.filled(bytes);
    advance();
  }

  void sent() override { advance(); }

  void tick() override {
    input_.trim();
    chunks_.trim();
    if (phase_ == Phase::answering || connection_.has_unsent()) return;
    if (phase_ != Phase::idle) {
      if (now() > deadline_) fail(too_slow(server_.settings));
    } else if (now() > deadline_ || (server_.draining && ++idle_ticks_ > 1)) {
      // Not at once, so that a busy client is told in its next reply instead, and loses no request.
      connection_.finish();
    }
  }

 private:
  enum class Phase { idle, head, body, answering };

  [[nodiscard]] double now() const { return connection_.loop().now(); }
  [[nodiscard]] const HttpHead& head() const { return parser_.head(); }
  [[nodiscard]] std::size_t body_limit() const { return largest_body(server_.settings, operation_); }
  [[nodiscard]] bool awaits_sized_body() const { return phase_ == Phase::body && head().body_size; }

  void advance() {
    while (phase_ != Phase::answering && !closing_) {
      try {
        if (!read_request()) break;
        phase_ = Phase::answering;
        const std::size_t size = head().body_size.value_or(0);
        dispatch(head().body_size ? input_.view().substr(0, size) : chunks_.view());
        input_.consume(size);
        chunks_.clear();
      } catch (const std::exception& error) {
        if (phase_ == Phase::answering) input_.consume(head().body_size.value_or(0));
        chunks_.clear();
        fail(failure_from(error));
      }
    }
    if (input_.empty() && !awaits_sized_body()) input_.clear();
    if (phase_ != Phase::answering) connection_.resume();
  }

  // True once it is all here.
  bool read_request() {
    if (phase_ == Phase::idle) {
      // Some clients end a body with a line break of its own.
      input_.consume(std::min(input_.size(), input_.view().find_first_not_of("\r\n")));
      if (input_.empty() || connection_.has_unsent()) return false;
      phase_ = Phase::head;
      if (!connection_.crowded()) deadline_ = now() + server_.settings.client_seconds;
    }
    if (phase_ == Phase::head) {
      if (!parser_.read_head(input_)) return false;
      phase_ = Phase::body;
      admit();
    }
    if (!head().body_size) {
      const bool whole = parser_.read_chunks(input_, chunks_);
      if (chunks_.size() > body_limit()) refuse_large(body_limit());
      return whole;
    }
    if (input_.size() >= *head().body_size) return true;
    input_.reserve_towards(*head().body_size);
    return false;
  }

  // Whatever can be refused is so before its body is read.
  void admit() {
    const std::string& route = head().route;
    if (metrics_ != (route == "/metrics")) refuse(Code::not_found, "there is no such path on this port");
    detect_ = route == "/v2/models/*/detect";
    const bool infer = detect_ || route == "/v2/models/*/infer";
    operation_ = infer ? nullptr : &http_operation(head().method, route);
    if (infer && head().method != "POST") refuse(Code::wrong_method, "this path takes POST, not {}", head().method);
    require_access(server_.settings, operation_, connection_.crowded() && !metrics_, head().authorization);
    if (head().body_size > body_limit()) refuse_large(body_limit());
    if (head().expects_continue) {
      connection_.output() += "HTTP/1.1 100 Continue\r\n\r\n";
      connection_.flush();
    }
  }

  void dispatch(std::string_view body) {
    Buffer inflated;
    if (const std::string& coding = head().content_coding; !coding.empty()) {
      inflate_into(inflated, body, coding, body_limit());
      body = inflated.view();
    }
    operation_ != nullptr ? start_operation(body) : start_inference(body);
  }

  void start_operation(std::string_view body) {
    administer(server_, connection_.loop(), {operation_, false, head().name, head().version, std::string(body)}, alive_,
               [this](const AdminReply& reply) {
                 if (reply.code != Code::ok) {
                   fail({reply.code, reply.body});
                 } else {
                   write_head(Code::ok, reply.body.size(),
                              metrics_ ? "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" : json_type);
                   end_reply(reply.body);
                 }
                 advance();
               });
  }

  void start_inference(std::string_view body) {
    Request request{.model = head().name, .version = head().version, .detect = detect_};
    std::size_t json_size = body.size();
    if (const auto& stated = head().json_size) {
      const auto [end, error] = std::from_chars(stated->data(), stated->data() + stated->size(), json_size);
      if (error != std::errc() || *end != '\0' || json_size > body.size()) {
        refuse(Code::invalid, "Inference-Header-Content-Length must be from 0 to {}, and is '{}'", body.size(),
               *stated);
      }
    }
    if (body.empty()) refuse(Code::invalid, "the request has no body");
    if (detect_ || json_size == 0) {
      request.raw = body;
      request.binary_outputs = true;
    } else {
      read_json_request(body, json_size, request);
    }
    inference_ = Inference::start(server_, connection_.loop(), request, [this](const Inference& inference) {
      try {
        send_inference(inference.reply());
      } catch (const std::exception& error) {
        connection_.output().clear();
        fail(failure_from(error));
      }
      inference_.reset();
      advance();
    });
  }

  void send_inference(const Reply& reply) {
    thread_local std::string text;
    thread_local std::string fields;
    if (text.capacity() > (std::size_t{4} << 20)) text = std::string();
    text.clear();
    detect_ ? write_detections(reply, text) : write_json_reply(reply, text);
    const std::size_t json_size = text.size();
    std::size_t size = json_size;
    const auto for_each_binary = [&](auto use) {
      for (const ReplyOutput& output : reply.outputs) {
        if (is_binary(output) && !detect_) use(output.data);
      }
    };
    fields = json_type;
    for_each_binary([&](std::string_view data) {
      if (size == json_size) {
        fields = "Content-Type: application/octet-stream\r\nInference-Header-Content-Length: ";
        fields.append(std::to_string(json_size)).append("\r\n");
      }
      size += data.size();
    });
    constexpr std::size_t least_worth_compressing = 1024;
    if (head().reply_coding == HttpHead::Coding::none || size < least_worth_compressing) {
      write_head(Code::ok, size, fields);
      connection_.output() += text;
      for_each_binary([&](std::string_view data) { connection_.output() += data; });
      return end_reply("");
    }
    const bool gzip = head().reply_coding == HttpHead::Coding::gzip;
    for_each_binary([&](std::string_view data) { text += data; });
    const std::string packed = deflated(text, gzip);
    write_head(Code::ok, packed.size(),
               fields += gzip ? "Content-Encoding: gzip\r\n" : "Content-Encoding: deflate\r\n");
    end_reply(packed);
  }

  void fail(const Failure& failure) {
    std::string body = "{\"error\":";
    append_quoted(body, failure.what());
    body += '}';
    std::string fields(json_type);
    if (failure.code() == Code::unauthenticated) fields += "WWW-Authenticate: Bearer\r\n";
    write_head(failure.code(), body.size(), fields);
    end_reply(head().method == "HEAD" ? "" : body);
  }

  void write_head(Code code, std::size_t body_size, std::string_view fields) {
    // Where a request has been read only in part, nobody can tell where the next begins.
    const bool read_whole = phase_ == Phase::answering || (phase_ == Phase::body && head().body_size == 0);
    closing_ = !read_whole || !head().keep_alive || server_.draining || connection_.crowded();
    const Statuses status = statuses_of(code);
    fmt::format_to(std::back_inserter(connection_.output()),
                   FMT_COMPILE("HTTP/1.1 {} {}\r\n{}Content-Length: {}\r\nConnection: {}\r\n\r\n"), status.http,
                   status.reason, fields, body_size, closing_ ? "close" : "keep-alive");
  }

  void end_reply(std::string_view body) {
    connection_.output() += body;
    closing_ ? connection_.finish() : connection_.flush();
    if (closing_) input_.clear();
    phase_ = Phase::idle;
    deadline_ = now() + server_.settings.idle_seconds;
    parser_.start_next();
  }

  Server& server_;
  Connection& connection_;
  bool metrics_;
  HttpParser parser_;
  Buffer input_;
  Buffer chunks_;
  Phase phase_ = Phase::idle;
  bool closing_ = false;
  double deadline_;
  int idle_ticks_ = 0;

  /// Null for inference.
  const Operation* operation_ = nullptr;
  bool detect_ = false;
  Inference::Handle inference_;
  std::shared_ptr<void> alive_ = std::make_shared<char>();
};

}  // namespace

std::unique_ptr<Session> http_session(Server& server, Connection& connection, bool metrics) {
  return std::make_unique<HttpSession>(server, connection, metrics);
}

}  // namespace treadle::server
