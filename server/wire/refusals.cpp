#include "wire/refusals.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <strings.h>

namespace treadle::server {
namespace {

void require_token(const Settings& settings, std::string_view authorization) {
  constexpr std::string_view scheme = "Bearer ";
  const std::string& token = settings.token;
  if (token.empty()) return;
  if (authorization.size() != scheme.size() + token.size() ||
      ::strncasecmp(std::data(authorization), std::data(scheme), scheme.size()) != 0 ||
      CRYPTO_memcmp(authorization.data() + scheme.size(), token.data(), token.size()) != 0) {
    refuse(Code::unauthenticated, "this server needs its token, as 'Authorization: Bearer TOKEN'");
  }
}

}  // namespace

std::size_t largest_body(const Settings& settings, const Operation* operation) {
  return operation != nullptr ? std::size_t{1} << 20 : settings.max_body;
}

void require_access(const Settings& settings, const Operation* operation, bool crowded,
                    std::string_view authorization) {
  if (operation != nullptr && is_probe(*operation)) return;
  if (crowded) refuse(Code::overloaded, "the server has its limit of {} connections", settings.max_connections);
  require_token(settings, authorization);
}

void refuse_large(std::size_t limit) {
  refuse(Code::too_large, "the request is larger than the limit of {} bytes", limit);
}

Failure too_slow(const Settings& settings) {
  return {Code::too_slow, fmt::format("the request did not arrive within {} s", settings.client_seconds)};
}

}  // namespace treadle::server
