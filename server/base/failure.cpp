#include "base/failure.hpp"

#include <new>

#include "base/text.hpp"
#include "treadle/errors.hpp"

namespace treadle::server {
namespace {

Code code_of_current() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.code();
  } catch (const InvalidInput&) {
    return Code::invalid;
  } catch (const Overloaded&) {
    return Code::overloaded;
  } catch (const OutOfMemory&) {
    return Code::overloaded;
  } catch (const std::bad_alloc&) {
    return Code::overloaded;
  } catch (const DeadlineExceeded&) {
    return Code::unavailable;  // As Triton's clients expect.
  } catch (const DeviceLost&) {
    return Code::unavailable;
  } catch (const Closed&) {
    return Code::unavailable;
  } catch (const Cancelled&) {
    return Code::cancelled;
  } catch (const std::exception&) {
    return Code::internal;
  }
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

Failure current_failure() {
  constexpr std::size_t longest = 1500;
  try {
    throw;
  } catch (const std::exception& error) {
    return {code_of_current(), valid_utf8(std::string_view(error.what()).substr(0, longest))};
  }
}

}  // namespace treadle::server
