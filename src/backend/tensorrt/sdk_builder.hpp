#pragma once

#include "backend/tensorrt/api.hpp"

namespace treadle::backend::trt {

/// `Library::build`, through the C++ SDK.
[[nodiscard]] std::string build_with_sdk(const std::filesystem::path& onnx,
                                         const std::map<std::string, ShapeRange>& ranges, bool half);

}  // namespace treadle::backend::trt
