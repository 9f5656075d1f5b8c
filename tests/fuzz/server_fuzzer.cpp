// All that the server reads from others. The first byte picks the way in, and the second how the rest is cut up.
// The server runs on this thread, over pairs of sockets, and its models are functions that never fail.
#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <fstream>

#include "base/datatype.hpp"
#include "models/config.hpp"
#include "target.hpp"
#include "wire/compression.hpp"
#include "wire/grpc_call.hpp"
#include "wire/sessions.hpp"

namespace treadle::fuzz {
namespace {

using namespace server;
using namespace std::string_literals;
using Bytes = std::string_view;

constexpr Bytes infer_path = "/inference.GRPCInferenceService/ModelInfer";
constexpr Bytes stream_path = "/inference.GRPCInferenceService/ModelStreamInfer";
constexpr Bytes sequence_config = R"(
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [1, 2] reshape { shape: [2] } }
output { name: "y" data_type: TYPE_FP32 dims: [2] label_filename: "labels" }
version_policy { latest { num_versions: 1 } }
dynamic_batching { default_priority_level: 2 default_queue_policy { default_timeout_microseconds: 1000000 } }
sequence_batching {
  state { input_name: "state" output_name: "next" dims: [2] }
  control_input { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
})";

Model echo_of(std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs) {
  const auto echo = [count = outputs.size()](std::span<const TensorView> given) {
    std::vector<Tensor> copies;
    for (const TensorView& input : given.first(count)) copies.push_back(Tensor::copy_of(input));
    return copies;
  };
  return from_function(echo, std::move(inputs), std::move(outputs), {.batch = false});
}

// A model named for a datatype takes a table of that.
Model open_echo(const Settings& /*settings*/, const std::string& name, const Source& /*source*/,
                const std::filesystem::path& /*file*/) {
  if (name == "file") return echo_of({{"x", DType::uint8, {-1}}}, {{"y", DType::uint8, {-1}}});
  if (name != "steps") return echo_of({{"x", dtype_for(name), {-1, -1}}}, {{"y", dtype_for(name), {-1, -1}}});
  static const Model steps =
      echo_of({{"x", DType::float32, {-1, 2}}, {"state", DType::float32, {-1, 2}}, {"start", DType::int32, {-1, 1}}},
              {{"y", DType::float32, {-1, 2}}, {"next", DType::float32, {-1, 2}}});
  return steps;
}

void put_file(const std::filesystem::path& path, Bytes content) {
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
}

struct Rig {
  static Settings settings() {
    for (const char* name : {"FP32", "FP16", "FP64", "INT8", "INT64", "UINT16", "BOOL", "file"})
      put_file(scratch_folder() / (name + ".onnx"s), "");
    put_file(scratch_folder() / "steps/1/model.onnx", "");
    put_file(scratch_folder() / "steps/config.pbtxt", sequence_config);
    put_file(scratch_folder() / "steps/labels", "left\r\nright");
    return {.paths = {scratch_folder()}, .max_body = 1 << 17, .max_buffered = 1 << 20};
  }

  Rig() {
    Buffer::limit_total(server.settings.max_buffered);
    server.repository.load_all();
  }

  /// Until the server has nothing to do.
  void settle() {
    for (int round = 0; round < 3; ++round) {
      for (Loop* each : {&loop, &server.reporter, &server.loader}) ev_run(each->events(), EVRUN_NOWAIT);
      for (; Inference::under_way() > 0; round = 0) ev_run(loop.events(), EVRUN_ONCE);
    }
  }

  Server server{settings(), open_echo};
  Loop loop;
  Door http{[this](Connection& to) { return http_session(server, to, false); }};
  Door grpc{[this](Connection& to) { return grpc_session(server, to); }};
};

Rig& rig() {
  static Rig* const only = new Rig;  // As in the server, it is never destroyed.
  return *only;
}

template <class Take>
void in_pieces(Bytes bytes, std::size_t count, const Take& take) {
  const std::size_t size = bytes.size() / count + 1;
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    take(bytes.substr(at, size));
    rig().settle();
  }
}

std::string converse(const Door& door, Bytes bytes, std::size_t pieces) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there are sockets");
  const Descriptor ours(ends[0]);
  Loop& loop = rig().loop;
  ++loop.load;
  loop.adopt(std::make_unique<Connection>(loop, Descriptor(ends[1]), door, false));
  in_pieces(bytes, pieces, [&](Bytes piece) { send(ours.get(), piece.data(), piece.size(), MSG_NOSIGNAL); });
  shutdown(ours.get(), SHUT_WR);
  std::string replies;
  while (loop.load > 0) {
    rig().settle();
    std::array<char, 4096> block;
    for (long count = 0; (count = recv(ours.get(), block.data(), block.size(), 0)) > 0;)
      replies.append(block.data(), count);
  }
  return replies;
}

std::string over_http(Bytes bytes, std::size_t pieces) {
  std::string replies = converse(rig().http, bytes, pieces);
  // A model may echo those words.
  require(replies.find("500 Internal Server Error\r\n") == replies.npos || bytes.find("500 Internal") != bytes.npos,
          "no request is the server's own fault");
  return replies;
}

std::string post(Bytes path, Bytes body, Bytes headers = "") {
  return fmt::format("POST /v2/{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", path, headers, body.size(), body);
}

// A model's name, its request's JSON and any binary data, with a line break between them.
std::string as_inference(Bytes bytes) {
  const Bytes model = bytes.substr(0, bytes.find('\n'));
  std::string body(bytes.substr(std::min(bytes.size(), model.size() + 1)));
  const std::size_t json_size = std::min(body.size(), body.find('\n'));
  return post(fmt::format("models/{}/infer", model), body.erase(json_size, 1),
              fmt::format("Inference-Header-Content-Length: {}\r\n", json_size));
}

std::string framed(Bytes message, bool compressed = false) {
  const std::string prefix{compressed, 0, 0, static_cast<char>(message.size() >> 8), static_cast<char>(message.size())};
  return prefix + std::string(message);
}

Code as_call(Bytes path, Bytes bytes, std::size_t pieces) {
  GrpcCall call(rig().server, rig().loop, [] {});
  call.set_header(":path", path);
  call.set_header("grpc-encoding", "gzip");
  call.begin(false);
  in_pieces(bytes, pieces, [&](Bytes piece) { call.receive(piece); });
  call.end_of_input();
  for (std::array<char, 4096> room; !call.status() || call.has_output(); call.resume()) {
    if (call.take_output(room) == 0) rig().settle();
  }
  require(call.status()->code() != Code::internal, "no call is the server's own fault");
  return call.status()->code();
}

// What a configuration lets through must be safe to serve.
void as_config(Bytes text, bool is_json) {
  const std::filesystem::path folder = scratch_folder() / ".config";
  put_file(folder / "1/model.onnx", "");
  put_file(folder / "labels", "left");
  if (!is_json) put_file(folder / "config.pbtxt", text);
  const Model model = open_echo({}, "steps", {}, {});
  try {
    const Config config("steps", folder, is_json ? std::string(text) : "");
    std::ignore = config.unused();
    const Interface face = interface_of(model, config, config.versions().begin()->second);
    for (const auto* ports : {&face.inputs, &face.outputs}) {
      for (const Port& port : *ports) {
        require(!face.batched || !port.shape.empty(), "a batch has its axis");
        require(!port.reshape || std::ranges::count(*port.reshape, -1) == std::ranges::count(port.shape, -1),
                "a reshape keeps the axes that vary");
      }
    }
  } catch (const Failure&) {
    return;
  }
}

std::string field(int number, Bytes value) {
  const auto size = static_cast<char>(value.size());
  const std::string length =
      value.size() < 128 ? std::string{size} : std::string{char(size | 128), char(value.size() >> 7)};
  return static_cast<char>(number << 3 | 2) + length + std::string(value);
}

std::string frame(char kind, char flags, char stream, Bytes payload) {
  const auto size = payload.size();
  return std::string{0, static_cast<char>(size >> 8), static_cast<char>(size), kind, flags, 0, 0, 0, stream} +
         std::string(payload);
}

std::string http2_call(char stream, Bytes path, Bytes messages) {
  const std::string headers = "\x83\x86\x01\x01x\x04"s + static_cast<char>(path.size()) + std::string(path);
  return frame(1, 4, stream, headers) + frame(0, 1, stream, messages);
}

enum Way : char { http, json, protobuf, grpc_stream, http2, pbtxt, config_json, ways };

std::vector<std::string> json_samples() {
  const auto table = [](Bytes type, Bytes data, Bytes more = "") {
    return fmt::format(R"({0}{3}{{"inputs":[{{"name":"x","datatype":"{0}","shape":[1,2],{1}}}]{2}}})", type, data, more,
                       '\n');
  };
  return {
      table("FP32", R"("data":[[1.5,NaN]])", R"(,"id":"\u00e9","parameters":{"priority":1,"timeout":9000000})"),
      table("FP64", R"("data":[1e300,-Infinity])", R"(,"outputs":[{"name":"y","parameters":{"classification":1}}])"),
      table("INT8", R"("data":[-128,127])"),
      table("BOOL", R"("data":[true,false])", R"(,"parameters":{"binary_data_output":true})"),
      table("FP16", R"("parameters":{"binary_data_size":4})",
            R"(,"outputs":[{"name":"y","parameters":{"binary_data":true}}])") +
          "\nabcd",
      std::string("file\n") + R"({"inputs":[{"data":["a\n"],"name":"x","datatype":"BYTES","shape":[1]}]})",
      "file\n\nraw bytes",
      std::string("steps\n") + R"({"inputs":[{"name":"x","datatype":"FP32","shape":[1,1,2],"data":[1,2]}],)"
                               R"("parameters":{"sequence_id":"a","sequence_start":true,"sequence_end":true}})"};
}

std::vector<std::string> protobuf_samples() {
  const auto table = [](Bytes type, Bytes more) {
    return field(1, type) + field(5, field(1, "x") + field(2, type) + field(3, "\1\2") + std::string(more));
  };
  const auto entry = [](int number, Bytes key, Bytes value) { return field(number, field(1, key) + field(2, value)); };
  return {
      table("FP32", "") + field(7, "12345678") + field(3, "id") + entry(4, "priority", "\x10\1"),
      table("FP32", field(5, field(6, "12345678"))) + field(6, field(1, "y") + entry(2, "classification", "\x10\1")),
      table("INT64", field(5, field(3, "\1\2"))) + field(2, "1"), table("BOOL", field(5, "\x08\1\x08\0"s)),
      field(1, "file") + field(5, field(1, "x") + field(2, "BYTES") + field(3, "\1") + field(5, field(8, "abc")))};
}

}  // namespace

std::vector<std::string> samples() {
  std::vector<std::string> all;
  const auto add = [&](Way way, Bytes bytes) {
    all.push_back(std::string{way, char(all.size() % 2)} + std::string(bytes));
  };
  for (const std::string& sample : json_samples()) {
    require(over_http(as_inference(sample), 1).starts_with("HTTP/1.1 200"), "the sample in JSON is answered");
    add(json, sample);
  }
  std::string stream;
  for (const std::string& sample : protobuf_samples()) {
    require(as_call(infer_path, framed(sample), 1) == Code::ok, "the sample in protobuf is answered");
    add(protobuf, sample);
    stream += framed(sample);
  }
  add(grpc_stream, stream + framed(deflated(protobuf_samples().front(), true), true));

  const std::string body = json_samples().front().substr(std::strlen("FP32\n"));
  add(http, post("models/FP32/versions/1/infer?x", body, "Expect: 100-continue\r\n") + "GET /v2 HTTP/1.0\r\n\r\n");
  add(http, post("models/%46P32/infer", deflated(body, true),
                 "Content-Encoding: gzip\r\nAccept-Encoding: deflate;q=0.5, gzip\r\n"));
  add(http, fmt::format("POST /v2/models/FP32/infer HTTP/1.1\r\nTransfer-Encoding: "
                        "chunked\r\n\r\n{:x};a=b\r\n{}\r\n0\r\nA: b\r\n\r\n",
                        body.size(), body));
  add(http, post("repository/index", R"({"ready":true})") + post("systemsharedmemory/region/a/unregister", ""));
  add(http, "GET /v2/models/steps/config HTTP/1.1\r\n\r\nGET /v2/models/stats HTTP/1.1\r\n\r\n");

  const std::string preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, "\0\4\0\0\0\x20"s);
  const std::string more_room = frame(8, 0, 1, "\0\0\1\0"s);
  add(http2, preface + http2_call(1, stream_path, stream) + more_room + frame(3, 0, 1, "\0\0\0\x08"s));
  add(http2, preface + http2_call(1, infer_path, framed(protobuf_samples().front())) + more_room +
                 http2_call(3, "/inference.GRPCInferenceService/ModelConfig", framed(field(1, "steps"))));

  add(pbtxt, sequence_config);
  add(pbtxt,
      R"(name: "steps" platform: "onnxruntime_onnx" default_model_filename: "model.onnx" instance_group { count: 2 })"
      R"(version_policy { specific { versions: [1] } } parameters { key: "a" value { string_value: "b" } })");
  add(config_json, rig().server.repository.find("steps", "")->face.config);
  return all;
}

void feed(std::string_view bytes) {
  if (bytes.size() < 2) return;
  const int way = static_cast<unsigned char>(bytes[0]) % ways;
  const std::size_t pieces = 1 + static_cast<unsigned char>(bytes[1]) % 8;
  bytes.remove_prefix(2);
  if (way == http) over_http(bytes, pieces);
  if (way == json) over_http(as_inference(bytes), 1);
  if (way == protobuf) as_call(infer_path, framed(bytes), 1);
  if (way == grpc_stream) as_call(stream_path, bytes, pieces);
  if (way == http2) converse(rig().grpc, bytes, pieces);
  if (way == pbtxt || way == config_json) as_config(bytes, way == config_json);
}

}  // namespace treadle::fuzz
