// From the command line to a model. Every function is safe from any thread.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "commands.hpp"
#include "runtime/loading/sources.hpp"
#include "treadle/model.hpp"

namespace treadle::cli {

/// Reads trtexec's spelling, such as "images:1x3x640x640,'state:0':2x128,rate:scalar". Throws InvalidInput.
[[nodiscard]] std::map<std::string, Shape> parse_shapes(std::string_view text);

/// With the shapes parsed, the example read, and progress and warnings sent to the terminal.
[[nodiscard]] LoadOptions load_options(const ModelArguments& model);

/// Where a subcommand will write, if anywhere. It refuses to replace a file that the arguments name, with a request's
/// `inputs`; and while it lives, a load on this thread refuses a model that is made from that file. One thread.
class OutputFile {
 public:
  OutputFile(const std::filesystem::path& path, const ModelArguments& model,
             const std::vector<std::string>& inputs = {});

  /// With links followed.
  [[nodiscard]] const std::filesystem::path& target() const noexcept { return target_; }

 private:
  runtime::SourceWatch watch_;
  std::filesystem::path target_;
};

}  // namespace treadle::cli
