#pragma once

#include <string>
#include <string_view>

#include "base/buffer.hpp"

namespace treadle::server {

/// Throws a Failure for a coding but gzip or deflate, for damaged data, or once there would be more than `most` bytes.
void inflate_into(Buffer& out, std::string_view packed, std::string_view coding, std::size_t most);
[[nodiscard]] std::string deflated(std::string_view data, bool gzip);

}  // namespace treadle::server
