#pragma once

#include <string>
#include <string_view>

#include "base/buffer.hpp"

namespace treadle::server {

/// Reads gzip or deflate. Throws a Failure for damaged data, or as soon as there would be more than `most` bytes.
void inflate_into(Buffer& out, std::string_view packed, std::size_t most);
[[nodiscard]] std::string deflated(std::string_view data, bool gzip);

}  // namespace treadle::server
