// The public ways to load a file, which choose between this process and a worker.
#include "runtime/loading/load.hpp"

#include <fmt/format.h>

#include "treadle/errors.hpp"
#include "vision/detector_service.hpp"
#include "vision/documents.hpp"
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

Model open_detector(const std::filesystem::path& path, const DetectorOptions& options, const LoadOptions& load) {
  vision::check_options(options);
  return load.isolated ? worker::load_isolated(path, load, "detector", vision::to_settings(options))
                       : vision::load_detector(path, options, load);
}

}  // namespace

Detector::Detector(const std::filesystem::path& path, const DetectorOptions& options, const LoadOptions& load)
    : model_(open_detector(path, options, load)) {
  std::tie(family_, names_) = vision::from_metadata(model_.metadata());
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  if (path.extension() == ".py") return load_python(path, "model", options);
  const std::string text = path;
  const std::size_t colon = text.rfind(".py:");
  if (colon != std::string::npos && text.find_first_of("./", colon + 1) == std::string::npos)
    return load_python(text.substr(0, colon + 3), text.substr(colon + 4), options);
  return options.isolated ? worker::load_isolated(path, options, "model", "") : runtime::load_here(path, options);
}

}  // namespace treadle
