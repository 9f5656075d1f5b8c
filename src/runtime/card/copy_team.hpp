#pragma once

#include <cstddef>

namespace treadle::runtime {

/// `copy_past_cache`, shared with a few threads of ours if no other caller has them. Safe from any thread.
void copy_with_help(void* to, const void* from, std::size_t bytes);

}  // namespace treadle::runtime
