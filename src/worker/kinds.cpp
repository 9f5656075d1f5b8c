#include "worker/kinds.hpp"

#include <fmt/format.h>

#include "backend/model_file.hpp"
#include "runtime/loading/load.hpp"
#include "treadle/errors.hpp"
#include "vision/detector_service.hpp"
#include "vision/documents.hpp"

namespace treadle::worker {

Loaded load_kind(const Recipe& recipe, const std::filesystem::path& source, const PythonLoader& python) {
  if (recipe.kind == "python") {
    if (python) return python(recipe.path, source, recipe.settings);
    throw ModelError(fmt::format(
        "{} needs a worker that is Python's; set TREADLE_PYTHON to an interpreter that has Treadle installed",
        recipe.path.string()));
  }
  if (recipe.kind != "model" && recipe.kind != "detector")
    throw InvalidInput(fmt::format("the worker knows no kind of model called '{}'", recipe.kind));
  Model model = recipe.kind == "model"
                    ? runtime::load_here(source, recipe.options)
                    : vision::load_detector(source, vision::from_settings(recipe.settings), recipe.options);
  if (recipe.sources) return {std::move(model)};
  return {std::move(model), backend::ModelFile::read(source).weight_files()};
}

}  // namespace treadle::worker
