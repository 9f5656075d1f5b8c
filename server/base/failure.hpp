#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace treadle::server {

/// How a request ended, in terms that both protocols can say.
enum class Code {
  ok,
  invalid,
  not_found,
  wrong_method,
  exists,
  unauthenticated,
  forbidden,
  too_large,
  too_slow,
  overloaded,
  unavailable,
  cancelled,
  unsupported,
  internal,
};

struct Statuses {
  int http;
  const char* reason;
  int grpc;
};

[[nodiscard]] Statuses statuses_of(Code code);

/// What a client is told in place of an answer.
class Failure : public std::runtime_error {
 public:
  Failure(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] Code code() const noexcept { return code_; }

 private:
  Code code_;
};

[[noreturn]] void throw_failure(Code code, fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void refuse(Code code, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw_failure(code, format, fmt::make_format_args(arguments...));
}

/// With a message that is valid UTF-8 and short enough for a header.
[[nodiscard]] Failure failure_from(const std::exception& error);

}  // namespace treadle::server
