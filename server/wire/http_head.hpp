#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/buffer.hpp"

namespace treadle::server {

/// What matters of an HTTP request's first line and headers. A plain value.
struct HttpHead {
  enum class Coding { none, gzip, deflate };

  std::string method;
  /// The path, with * for the model's or region's name, and without any version.
  std::string route;
  std::string name;
  std::string version;

  std::string authorization;
  std::optional<std::string> json_size;
  std::string content_coding;
  Coding reply_coding = Coding::none;
  bool expects_continue = false;
  bool keep_alive = false;
  /// Absent for a body in chunks.
  std::optional<std::uint64_t> body_size;
};

/// Reads one request after another. All faults throw a Failure. For one thread.
class HttpParser {
 public:
  explicit HttpParser(std::size_t largest_body);
  ~HttpParser();

  /// These consume what they can of `input`, and say whether that was the end of the head, or of the chunks.
  bool read_head(Buffer& input);
  bool read_chunks(Buffer& input, Buffer& body);
  [[nodiscard]] const HttpHead& head() const noexcept { return head_; }
  void start_next();

 private:
  struct Beast;
  void feed(Buffer& input);

  std::size_t largest_body_;
  HttpHead head_;
  std::unique_ptr<std::optional<Beast>> beast_;
};

}  // namespace treadle::server
