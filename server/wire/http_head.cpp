#include "wire/http_head.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <charconv>

#include "wire/refusals.hpp"

namespace treadle::server {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

void assign_unescaped(std::string& out, std::string_view text) {
  out.clear();
  for (std::size_t i = 0; i < text.size(); ++i) {
    std::uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped =
        text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    out += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
}

void read_target(std::string_view target, HttpHead& head) {
  std::string_view path = take_until(target, '?');
  std::string& route = head.route;
  route.clear();
  take_until(path, '/');
  // With no name, these are about all models, or all regions.
  if (path == "v2/models/stats") path = "v2/models//stats";
  while (!path.empty()) {
    const std::string_view part = take_until(path, '/');
    if (route == "/v2/models" || route == "/v2/repository/models" || route.ends_with("sharedmemory/region")) {
      assign_unescaped(head.name, part);
      route += "/*";
    } else if (route == "/v2/models/*" && part == "versions") {
      assign_unescaped(head.version, take_until(path, '/'));
    } else {
      if (route.ends_with("sharedmemory") && part != "region") route += "/region/*";
      route.append(1, '/').append(part);
    }
  }
}

HttpHead::Coding best_coding(std::string_view offers) {
  HttpHead::Coding best = HttpHead::Coding::none;
  double best_weight = 0;
  for (const auto& [name, parameters] : http::ext_list({offers.data(), offers.size()})) {
    double weight = 1;
    for (const auto& [key, value] : parameters) {
      if (key == "q") std::from_chars(value.data(), value.data() + value.size(), weight);
    }
    if (weight <= best_weight || (name != "gzip" && name != "deflate" && name != "identity")) continue;
    best = name == "gzip"      ? HttpHead::Coding::gzip
           : name == "deflate" ? HttpHead::Coding::deflate
                               : HttpHead::Coding::none;
    best_weight = weight;
  }
  return best;
}

}  // namespace

struct HttpParser::Beast final : http::basic_parser<true> {
  using Text = beast::string_view;
  using Error = beast::error_code;

  explicit Beast(HttpHead& into) : head(into) {}

  void on_request_impl(http::verb /*verb*/, Text method, Text target, int /*version*/, Error& /*error*/) override {
    head.method.assign(method.data(), method.size());
    read_target(target, head);
  }

  void on_field_impl(http::field field, Text name, Text text, Error& /*error*/) override {
    const std::string_view value = text;
    if (is_header_done()) return;  // A trailer.
    if (field == http::field::authorization) head.authorization = value;
    if (field == http::field::content_encoding && value != "identity") head.content_coding = value;
    if (field == http::field::accept_encoding) head.reply_coding = best_coding(value);
    if (field == http::field::expect) head.expects_continue = beast::iequals(text, "100-continue");
    if (field == http::field::transfer_encoding && !beast::iequals(text, "chunked")) {
      refuse(Code::unsupported, "the only Transfer-Encoding taken is chunked");
    }
    if (field == http::field::unknown && beast::iequals(name, "Inference-Header-Content-Length"))
      head.json_size = value;
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, Text bytes, Error& /*error*/) override {
    body->append(bytes);
    return bytes.size();
  }

  // A body of known size is read past the parser, straight into its buffer.
  std::size_t on_body_impl(Text /*bytes*/, Error& /*error*/) override { return 0; }
  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/, Error& /*error*/) override {}
  void on_header_impl(Error& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*size*/, Error& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Error& /*error*/) override {}
  void on_finish_impl(Error& /*error*/) override {}

  HttpHead& head;
  Buffer* body = nullptr;
};

HttpParser::HttpParser(std::size_t largest_body)
    : largest_body_(largest_body), beast_(std::make_unique<std::optional<Beast>>()) {
  start_next();
}

HttpParser::~HttpParser() = default;

void HttpParser::start_next() {
  head_ = {.route = std::move(head_.route)};
  Beast& parser = beast_->emplace(head_);
  parser.header_limit(largest_head);
  parser.body_limit(largest_body_);
}

bool HttpParser::read_head(Buffer& input) {
  // The parser is given a head only when it is whole, as its limit is on each piece.
  const std::string_view start = input.view().substr(0, largest_head);
  if (start.find("\r\n\r\n") == start.npos) {
    if (start.size() == largest_head) refuse(Code::too_large, "the headers are longer than {} bytes", largest_head);
    if (start.front() < 'A' || start.front() > 'Z') refuse(Code::invalid, "this is not plain HTTP");
    return false;
  }
  Beast& parser = **beast_;
  feed(input);
  if (!parser.is_header_done()) refuse(Code::invalid, "the request's headers are not valid HTTP/1.1");
  head_.keep_alive = parser.keep_alive();
  if (!parser.chunked()) head_.body_size = parser.content_length().value_or(0);
  return true;
}

bool HttpParser::read_chunks(Buffer& input, Buffer& body) {
  Beast& parser = **beast_;
  parser.body = &body;
  for (std::size_t before = 0;
       !parser.is_done() && !input.empty() && std::exchange(before, input.size()) != input.size();) {
    feed(input);
  }
  if (!parser.is_done() && input.size() > largest_head) refuse(Code::too_large, "a chunk's header is too long");
  return parser.is_done();
}

void HttpParser::feed(Buffer& input) {
  beast::error_code error;
  input.consume((*beast_)->put(boost::asio::const_buffer(input.view().data(), input.size()), error));
  if (error == http::error::body_limit) refuse_large(largest_body_);
  if (error && error != http::error::need_more)
    refuse(Code::invalid, "this is not valid HTTP/1.1: {}", error.message());
}

}  // namespace treadle::server
