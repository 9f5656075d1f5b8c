// gRPC is spoken straight over nghttp2, on the same threads and under the same limits as HTTP.
#include <nghttp2/nghttp2.h>

#include <array>
#include <unordered_map>

#include "wire/grpc_call.hpp"
#include "wire/refusals.hpp"
#include "wire/sessions.hpp"

namespace treadle::server {
namespace {

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char c : text) {
    encoded += c > ' ' && c <= '~' && c != '%' ? std::string(1, c) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

class GrpcSession final : public Session {
 public:
  GrpcSession(Server& server, Connection& connection);

  std::span<char> room() override {
    // nghttp2 keeps none of it, and it is small enough to stay in the cache.
    thread_local std::vector<char> scratch(std::size_t{128} << 10);
    return scratch_ = scratch;
  }

  void received(std::size_t bytes) override {
    if (bytes == 0) return;
    heard_ = true;
    const auto* data = reinterpret_cast<const std::uint8_t*>(scratch_.data());
    if (nghttp2_session_mem_recv(http2_.get(), data, bytes) < 0) {
      nghttp2_session_terminate_session(http2_.get(), NGHTTP2_PROTOCOL_ERROR);
    }
    send();
  }

  void sent() override { send(); }
  void tick() override;

 private:
  struct Stream {
    Stream(GrpcSession& session, std::int32_t number)
        : id(number), call(session.server_, session.connection_.loop(), [&session, this] {
            session.update(*this);
            session.send();
          }) {}

    std::int32_t id;
    GrpcCall call;
    bool begun = false;
    bool replying = false;
    /// Bytes received that the client has not been told it may replace.
    std::size_t withheld = 0;
  };

  [[nodiscard]] double now() const { return connection_.loop().now(); }
  static const nghttp2_session_callbacks* callbacks();
  Stream* stream(std::int32_t id) {
    return static_cast<Stream*>(nghttp2_session_get_stream_user_data(http2_.get(), id));
  }

  void on_frame(const nghttp2_frame& frame);
  void on_data(std::int32_t id, std::string_view bytes);
  void on_close(std::int32_t id);
  void update(Stream& stream);
  ssize_t provide(Stream& stream, std::span<char> room, std::uint32_t& flags);
  void submit_status(Stream& stream, bool alone);
  void send();

  Server& server_;
  Connection& connection_;
  std::unordered_map<std::int32_t, Stream> streams_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> http2_{nullptr, nghttp2_session_del};
  std::span<char> scratch_;
  /// Streams that were full, and have since had output taken.
  std::vector<std::int32_t> relieved_;
  /// When to close, if there is no call then.
  double deadline_;
  int draining_ticks_ = 0;
  /// Nothing is sent before the client has spoken, as TLS may not be ready.
  bool heard_ = false;
  int silent_ticks_ = 0;
};

GrpcSession& session_of(void* user_data) { return *static_cast<GrpcSession*>(user_data); }

GrpcSession::GrpcSession(Server& server, Connection& connection)
    : server_(server),
      connection_(connection),
      deadline_(now() + (connection.crowded() ? 1 : server.settings.client_seconds)) {
  nghttp2_option* options = nullptr;
  nghttp2_session* made = nullptr;
  if (nghttp2_option_new(&options) != 0) throw std::bad_alloc();
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  const int error = nghttp2_session_server_new2(&made, callbacks(), this, options);
  nghttp2_option_del(options);
  if (error != 0) throw std::bad_alloc();
  http2_.reset(made);
  // Windows wide enough that a picture never waits for one to open.
  const std::array<nghttp2_settings_entry, 4> settings{{{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 1024},
                                                        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 4 << 20},
                                                        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, 1 << 20},
                                                        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, largest_head}}};
  nghttp2_submit_settings(made, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(made, NGHTTP2_FLAG_NONE, 0, 1 << 30);
}

const nghttp2_session_callbacks* GrpcSession::callbacks() {
  using Bytes = const std::uint8_t*;
  static const nghttp2_session_callbacks* const all = [] {
    nghttp2_session_callbacks* made = nullptr;
    if (nghttp2_session_callbacks_new(&made) != 0) throw std::bad_alloc();
    nghttp2_session_callbacks_set_on_begin_headers_callback(
        made, [](nghttp2_session* http2, const nghttp2_frame* frame, void* self) noexcept {
          if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
          const std::int32_t id = frame->hd.stream_id;
          Stream& stream = session_of(self).streams_.try_emplace(id, session_of(self), id).first->second;
          return nghttp2_session_set_stream_user_data(http2, id, &stream);
        });
    nghttp2_session_callbacks_set_on_header_callback(
        made,
        [](nghttp2_session*, const nghttp2_frame* frame, Bytes name, std::size_t name_size, Bytes value,
           std::size_t value_size, std::uint8_t, void* self) noexcept -> int {
          if (name_size + value_size > largest_head) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
          Stream* stream = session_of(self).stream(frame->hd.stream_id);
          if (stream != nullptr) stream->call.set_header(text_of(name, name_size), text_of(value, value_size));
          return 0;
        });
    nghttp2_session_callbacks_set_on_frame_recv_callback(
        made, [](nghttp2_session*, const nghttp2_frame* frame, void* self) noexcept {
          session_of(self).on_frame(*frame);
          return 0;
        });
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
        made, [](nghttp2_session*, std::uint8_t, std::int32_t id, Bytes data, std::size_t size, void* self) noexcept {
          session_of(self).on_data(id, text_of(data, size));
          return 0;
        });
    nghttp2_session_callbacks_set_on_frame_send_callback(
        made, [](nghttp2_session* http2, const nghttp2_frame* frame, void*) noexcept {
          // The status has gone, so a client that is still sending should stop.
          const bool ended = frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
          if (!ended || nghttp2_session_get_stream_remote_close(http2, frame->hd.stream_id) != 0) return 0;
          return nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
        });
    nghttp2_session_callbacks_set_on_stream_close_callback(
        made, [](nghttp2_session*, std::int32_t id, std::uint32_t, void* self) noexcept {
          session_of(self).on_close(id);
          return 0;
        });
    return made;
  }();
  return all;
}

void GrpcSession::on_frame(const nghttp2_frame& frame) {
  Stream* found = stream(frame.hd.stream_id);
  if (found == nullptr || (frame.hd.type != NGHTTP2_HEADERS && frame.hd.type != NGHTTP2_DATA)) return;
  if (!std::exchange(found->begun, true)) found->call.begin(connection_.crowded());
  if ((frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) found->call.end_of_input();
  update(*found);
}

void GrpcSession::on_data(std::int32_t id, std::string_view bytes) {
  nghttp2_session_consume_connection(http2_.get(), bytes.size());
  if (Stream* found = stream(id)) {
    found->withheld += bytes.size();
    found->call.receive(bytes);
    update(*found);
  }
}

void GrpcSession::on_close(std::int32_t id) {
  streams_.erase(id);
  if (!connection_.crowded()) deadline_ = now() + server_.settings.idle_seconds;
}

void GrpcSession::update(Stream& stream) {
  const GrpcCall& call = stream.call;
  if (stream.withheld > 0 && !call.is_full()) {
    nghttp2_session_consume_stream(http2_.get(), stream.id, std::exchange(stream.withheld, 0));
  }
  if (!call.has_output() && !call.status()) return;
  if (stream.replying) {
    nghttp2_session_resume_data(http2_.get(), stream.id);
    return;
  }
  stream.replying = true;
  const auto read = [](nghttp2_session*, std::int32_t, std::uint8_t* room, std::size_t size, std::uint32_t* flags,
                       nghttp2_data_source* source, void* self) noexcept {
    return session_of(self).provide(*static_cast<Stream*>(source->ptr), {reinterpret_cast<char*>(room), size}, *flags);
  };
  const nghttp2_data_provider provider{{.ptr = &stream}, read};
  // A status that comes with the headers is one after which a client's retry policy may try again.
  if (!call.has_output()) return submit_status(stream, true);
  const std::array headers{header(":status", "200"), header("content-type", "application/grpc"),
                           header("grpc-accept-encoding", "identity,deflate,gzip")};
  nghttp2_submit_response(http2_.get(), stream.id, headers.data(), headers.size(), &provider);
}

ssize_t GrpcSession::provide(Stream& stream, std::span<char> room, std::uint32_t& flags) {
  GrpcCall& call = stream.call;
  const bool was_full = call.is_full();
  const std::size_t count = call.take_output(room);
  if (was_full && !call.is_full()) relieved_.push_back(stream.id);
  if (call.has_output() || !call.status())
    return count > 0 ? static_cast<ssize_t>(count) : ssize_t{NGHTTP2_ERR_DEFERRED};
  flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  submit_status(stream, false);
  return static_cast<ssize_t>(count);
}

void GrpcSession::submit_status(Stream& stream, bool alone) {
  const Failure& status = *stream.call.status();
  const std::string code = std::to_string(statuses_of(status.code()).grpc);
  const std::string message = percent_encoded(status.what());
  const std::array fields{header(":status", "200"), header("content-type", "application/grpc"),
                          header("grpc-status", code), header("grpc-message", message)};
  if (alone) {
    nghttp2_submit_response(http2_.get(), stream.id, fields.data(), fields.size(), nullptr);
  } else {
    nghttp2_submit_trailer(http2_.get(), stream.id, &fields[2], message.empty() ? 1 : 2);
  }
}

void GrpcSession::send() {
  constexpr std::size_t most_at_once = std::size_t{128} << 10;
  for (bool more = true; more && !connection_.has_unsent();) {
    const std::uint8_t* data = nullptr;
    ssize_t size = 0;
    while (connection_.output().size() < most_at_once && (size = nghttp2_session_mem_send(http2_.get(), &data)) > 0) {
      connection_.output() += text_of(data, size);
    }
    if (size < 0) return connection_.finish();
    if (connection_.has_unsent()) connection_.flush();
    more = size > 0 || !relieved_.empty();
    for (const std::int32_t id : std::exchange(relieved_, {})) {
      if (Stream* found = stream(id)) {
        found->call.resume();
        update(*found);
      }
    }
  }
  if (nghttp2_session_want_read(http2_.get()) == 0 && nghttp2_session_want_write(http2_.get()) == 0)
    connection_.finish();
}

void GrpcSession::tick() {
  if (!heard_) {
    if (now() > deadline_ || (server_.draining && ++silent_ticks_ > 1)) connection_.finish();
    return;
  }
  for (auto& [id, stream] : streams_) {
    stream.call.tick();
    // A client that never ends a call's headers holds up the whole connection.
    if (!stream.begun && stream.call.status()) return connection_.finish();
    if (stream.call.is_stalled()) nghttp2_submit_rst_stream(http2_.get(), NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
    update(stream);
  }
  // First a warning, so that calls already on their way are still taken.
  if (server_.draining && ++draining_ticks_ == 1) nghttp2_submit_shutdown_notice(http2_.get());
  if (draining_ticks_ == 2) {
    nghttp2_submit_goaway(http2_.get(), NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(http2_.get()),
                          NGHTTP2_NO_ERROR, nullptr, 0);
  }
  if (streams_.empty() && now() > deadline_) nghttp2_session_terminate_session(http2_.get(), NGHTTP2_NO_ERROR);
  send();
}

}  // namespace

std::unique_ptr<Session> grpc_session(Server& server, Connection& connection) {
  return std::make_unique<GrpcSession>(server, connection);
}

}  // namespace treadle::server
