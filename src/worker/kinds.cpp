#include "worker/kinds.hpp"

#include <fmt/format.h>

#include "runtime/loading/load.hpp"
#include "treadle/errors.hpp"
#include "vision/detector_service.hpp"
#include "vision/documents.hpp"

namespace treadle::worker {

Model load_kind(const std::string& kind, const std::string& settings, const std::filesystem::path& path,
                const LoadOptions& options, const PythonLoader& python) {
  if (kind == "model") return runtime::load_here(path, options);
  if (kind == "detector") return vision::load_detector(path, vision::from_settings(settings), options);
  if (kind != "python") throw InvalidInput(fmt::format("the worker knows no kind of model called '{}'", kind));
  if (!python) {
    throw ModelError(
        fmt::format("{} needs a worker that is Python's; set TREADLE_PYTHON to an interpreter that has "
                    "Treadle installed",
                    path.string()));
  }
  return python(path, settings);
}

}  // namespace treadle::worker
