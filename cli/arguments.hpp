#pragma once

#include <functional>
#include <variant>

#include "commands.hpp"

namespace treadle::cli {

/// The work that the command line asks for; or, once help or a complaint has been printed, the exit status.
[[nodiscard]] std::variant<std::function<Status()>, Status> parse_arguments(int argc, char** argv);

}  // namespace treadle::cli
