#pragma once

#include <memory>

#include "backend/engine.hpp"
#include "backend/model_file.hpp"
#include "backend/tensorrt/api.hpp"

namespace treadle::backend::trt {

/// Loads the plugin libraries that are not loaded yet.
void load_plugins(Library& library, const std::vector<std::filesystem::path>& paths);

/// Loads a plan onto the budget's card, which must be current.
[[nodiscard]] std::unique_ptr<CardEngine> load_plan(std::shared_ptr<Library> library, const ModelFile& plan,
                                                    const LoadOptions& options, device::Budget& budget);

}  // namespace treadle::backend::trt
