// Models that run in a worker. Every function is safe from any thread.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "treadle/model.hpp"

namespace treadle::worker {

/// Has a worker load `path` as the `kind` of kinds.cpp, with that kind's `settings`.
[[nodiscard]] Model load_isolated(const std::filesystem::path& path, const LoadOptions& options, std::string kind,
                                  std::string settings);

/// How this process starts a supervisor, in place of `treadle-worker` or $TREADLE_PYTHON.
void set_command(std::vector<std::string> command);
/// What starts one through a Python interpreter, with `search_path` as its `sys.path` unless that is empty.
[[nodiscard]] std::vector<std::string> python_command(std::string interpreter,
                                                      const std::vector<std::string>& search_path);
/// Called every 50 ms by a thread that waits for a load. If it throws, the load is given up.
void set_while_loading(void (*check)()) noexcept;

}  // namespace treadle::worker
