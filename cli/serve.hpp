#pragma once

namespace treadle::cli {

/// Replaces this process with the server, which gets these arguments. They end with a null.
[[noreturn]] void become_server(char** arguments);

}  // namespace treadle::cli
