#include "runtime/loading/load.hpp"

#include <fmt/format.h>

#include "treadle/errors.hpp"
#include "worker/client.hpp"

namespace treadle {

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  const std::string name = path.filename();
  const std::size_t colon = name.rfind(".py:");
  if (colon == std::string::npos && path.extension() != ".py")
    return options.isolated ? worker::load_isolated(path, options, "model", "") : runtime::load_here(path, options);
  if (!options.isolated || !options.allow_host_code) {
    throw InvalidInput(fmt::format("{} is a Python file, which is run only with both `isolated` and `allow_host_code`",
                                   path.string()));
  }
  if (colon == std::string::npos) return worker::load_isolated(path, options, "python", "model");
  return worker::load_isolated(path.parent_path() / name.substr(0, colon + 3), options, "python",
                               name.substr(colon + 4));
}

}  // namespace treadle
