// From the command line to a model. Every function is safe from any thread.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "commands.hpp"
#include "treadle/model.hpp"

namespace treadle::cli {

/// Reads trtexec's spelling, such as "images:1x3x640x640,'state:0':2x128,rate:scalar". Throws InvalidInput.
[[nodiscard]] std::map<std::string, Shape> parse_shapes(std::string_view text);

/// With the shapes parsed, the example read, and progress and warnings sent to the terminal.
[[nodiscard]] LoadOptions load_options(const ModelArguments& model);

}  // namespace treadle::cli
