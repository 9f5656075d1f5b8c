#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace treadle::standin {

/// Ends the process unless a vendor's rule was kept. An exception would not do: Treadle recovers from those.
inline void require(bool kept, std::string_view otherwise) {
  if (kept) return;
  std::fprintf(stderr, "breach of contract: %.*s\n", static_cast<int>(otherwise.size()), otherwise.data());
  std::abort();
}

}  // namespace treadle::standin
