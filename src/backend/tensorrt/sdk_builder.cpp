#include "backend/tensorrt/sdk_builder.hpp"

#include <NvOnnxParser.h>

#include "backend/tensorrt/sdk_loader.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::trt {

std::string build_with_sdk(const std::filesystem::path& onnx, const std::map<std::string, ShapeRange>& ranges,
                           bool half) {
  using nvinfer1::OptProfileSelector;
  const Sdk& sdk = Sdk::get();
  auto* const create_builder = sdk.library.require<void*(void*, std::int32_t)>("createInferBuilder_INTERNAL");
  const auto builder = sdk_own(static_cast<nvinfer1::IBuilder*>(create_builder(&sdk_logger(), NV_TENSORRT_VERSION)),
                               "creating a builder");
  builder->setErrorRecorder(&sdk_recorder());
  const auto config = sdk_own(builder->createBuilderConfig(), "creating a builder");
#if NV_TENSORRT_VERSION >= 101000 || TREADLE_RTX
  // So that a lane that runs only small batches needs only a small arena.
  if (TREADLE_RTX || sdk.version >= 101000)
    config->setPreviewFeature(nvinfer1::PreviewFeature::kRUNTIME_ACTIVATION_RESIZE_10_10, true);
#endif
#if NV_TENSORRT_MAJOR == 10
  if (half) config->setFlag(nvinfer1::BuilderFlag::kFP16);
  const std::uint32_t flags =
      half ? 0 : 1U << static_cast<int>(nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#else
  if (half)
    throw InvalidInput("this TensorRT keeps the file's own types; convert the ONNX file to half precision first");
  const std::uint32_t flags = 0;
#endif
  const auto network = sdk_own(builder->createNetworkV2(flags), "creating a network");

  auto* const create_parser = sdk.open_beside(TREADLE_RTX ? "tensorrt_onnxparser_rtx" : "nvonnxparser")
                                  .require<void*(void*, void*, int)>("createNvOnnxParser_INTERNAL");
  const auto parser =
      sdk_own(static_cast<nvonnxparser::IParser*>(create_parser(network.get(), &sdk_logger(), NV_ONNX_PARSER_VERSION)),
              "creating a parser");
  if (!parser->parseFromFile(onnx.c_str(), 0)) {
    throw_refusal("reading the ONNX file", parser->getNbErrors() > 0 ? parser->getError(0)->desc() : "");
  }

  if (!ranges.empty()) {
    nvinfer1::IOptimizationProfile* profile = builder->createOptimizationProfile();
    for (const auto& [name, range] : ranges) {
      sdk_check(profile->setDimensions(name.c_str(), OptProfileSelector::kMIN, to_dims(range.min)) &&
                    profile->setDimensions(name.c_str(), OptProfileSelector::kOPT, to_dims(range.opt)) &&
                    profile->setDimensions(name.c_str(), OptProfileSelector::kMAX, to_dims(range.max)),
                "setting a shape range");
    }
    sdk_check(config->addOptimizationProfile(profile) >= 0, "adding a profile");
  }
  const auto plan = sdk_own(builder->buildSerializedNetwork(*network, *config), "building the plan");
  return {static_cast<const char*>(plan->data()), plan->size()};
}

}  // namespace treadle::backend::trt
