#pragma once

#include <memory>

#include "backend/model_file.hpp"
#include "backend/tensorrt/api.hpp"
#include "runtime/loading/open.hpp"
#include "runtime/loading/plan_ranges.hpp"

namespace treadle::runtime {

/// Builds a plan for each card, or finds one in the cache, and checks a new one against ONNX Runtime before use.
[[nodiscard]] Model open_onnx_on_cards(const std::string& name, const backend::ModelFile& onnx,
                                       const std::shared_ptr<backend::trt::Library>& library,
                                       const std::vector<int>& cards, const LoadOptions& options);

/// The plan that `load` would use for an ONNX file on the first card, built and checked unless the cache has it.
/// With `verify` off, a machine with no card will do, if TensorRT can build there.
[[nodiscard]] backend::ModelFile build_plan(const std::filesystem::path& onnx, const LoadOptions& options);

}  // namespace treadle::runtime
