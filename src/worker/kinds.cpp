#include "worker/kinds.hpp"

#include <fmt/format.h>

#include "runtime/loading/load.hpp"
#include "treadle/errors.hpp"
#include "vision/detector_service.hpp"
#include "vision/documents.hpp"

namespace treadle::worker {

Model load_kind(const Recipe& recipe, const std::filesystem::path& source, const PythonLoader& python) {
  if (recipe.kind == "model") return runtime::load_here(source, recipe.options);
  if (recipe.kind == "detector")
    return vision::load_detector(source, vision::from_settings(recipe.settings), recipe.options);
  if (recipe.kind != "python")
    throw InvalidInput(fmt::format("the worker knows no kind of model called '{}'", recipe.kind));
  if (python) return python(recipe, source);
  throw ModelError(
      fmt::format("{} needs a worker that is Python's; set TREADLE_PYTHON to an interpreter that has Treadle installed",
                  recipe.path.string()));
}

}  // namespace treadle::worker
