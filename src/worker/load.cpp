#include "runtime/loading/load.hpp"

#include <fmt/format.h>

#include "treadle/errors.hpp"
#include "worker/client.hpp"

namespace treadle {

namespace {

Model load_python(const std::filesystem::path& file, const std::string& name, const LoadOptions& options) {
  if (!options.isolated || !options.allow_host_code) {
    throw InvalidInput(fmt::format("{} is a Python file, which is run only with both `isolated` and `allow_host_code`",
                                   file.string()));
  }
  if (!options.example.empty() || options.make_example || !options.pad.empty() || !options.shapes.empty() ||
      options.memory_limit != 0 || !options.batch || !options.graphs || options.lanes != 0 || options.max_batch != 0) {
    throw InvalidInput(fmt::format("{} makes its own model, so give that model's options in the file", file.string()));
  }
  return worker::load_isolated(file, options, "python", name);
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  if (path.extension() == ".py") return load_python(path, "model", options);
  const std::string text = path;
  const std::size_t colon = text.rfind(".py:");
  if (colon != std::string::npos && text.find_first_of("./", colon + 1) == std::string::npos)
    return load_python(text.substr(0, colon + 3), text.substr(colon + 4), options);
  return options.isolated ? worker::load_isolated(path, options, "model", "") : runtime::load_here(path, options);
}

}  // namespace treadle
