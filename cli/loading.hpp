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

/// As `load`, but also refuses a shape for an input that the model lacks, where the back end has no use for shapes.
[[nodiscard]] Model load_model(const std::filesystem::path& path, const LoadOptions& options);

/// Every file that the arguments name for reading, with those of a request's `inputs`. No output may replace one.
[[nodiscard]] std::vector<std::filesystem::path> files_to_read(const ModelArguments& model,
                                                               const std::vector<std::string>& inputs = {});

}  // namespace treadle::cli
