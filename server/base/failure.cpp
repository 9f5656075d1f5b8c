#include "base/failure.hpp"

#include <new>

#include "base/text.hpp"
#include "treadle/errors.hpp"

namespace treadle::server {
namespace {

template <class... Classes>
bool is_any_of(const std::exception& error) {
  return ((dynamic_cast<const Classes*>(&error) != nullptr) || ...);
}

// Not by throwing it again, which is most of what a refusal costs.
Code code_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->code();
  if (is_any_of<Overloaded, OutOfMemory, std::bad_alloc>(error)) return Code::overloaded;
  if (is_any_of<InvalidInput>(error)) return Code::invalid;
  // A timeout too, as Triton's clients expect.
  if (is_any_of<DeviceLost, Closed, DeadlineExceeded>(error)) return Code::unavailable;
  return is_any_of<Cancelled>(error) ? Code::cancelled : Code::internal;
}

}  // namespace

Statuses statuses_of(Code code) {
  switch (code) {
    case Code::ok:
      return {200, "OK", 0};
    case Code::invalid:
      return {400, "Bad Request", 3};
    case Code::not_found:
      return {404, "Not Found", 5};
    case Code::wrong_method:
      return {405, "Method Not Allowed", 12};
    case Code::exists:
      return {400, "Bad Request", 6};
    case Code::unauthenticated:
      return {401, "Unauthorized", 16};
    case Code::forbidden:
      return {403, "Forbidden", 7};
    case Code::too_large:
      return {413, "Content Too Large", 8};
    case Code::too_slow:
      return {408, "Request Timeout", 4};
    case Code::overloaded:
      return {503, "Service Unavailable", 8};
    case Code::unavailable:
      return {503, "Service Unavailable", 14};
    case Code::cancelled:
      return {400, "Bad Request", 1};
    case Code::unsupported:
      return {501, "Not Implemented", 12};
    case Code::internal:
      break;
  }
  return {500, "Internal Server Error", 13};
}

void throw_failure(Code code, fmt::string_view format, fmt::format_args arguments) {
  throw Failure(code, fmt::vformat(format, arguments));
}

Failure failure_from(const std::exception& error) {
  constexpr std::size_t longest = 1500;
  return {code_of(error), valid_utf8(std::string_view(error.what()).substr(0, longest))};
}

}  // namespace treadle::server
