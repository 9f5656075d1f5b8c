// Compiled only where ONNX Runtime's own header is found.
#include <gtest/gtest.h>
#include <onnxruntime_c_api.h>

#include "backend/onnxruntime/api.hpp"

namespace {

template <class Result, class... Parameters>
constexpr std::size_t parameter_count(Result (*)(Parameters...)) {
  return sizeof...(Parameters);
}

TEST(OnnxRuntimeApi, EverySlotIsWhereTheHeaderHasItWithAsManyParameters) {
  const treadle::backend::ort::Api ours;
#define TREADLE_CHECK(name, slot, ...)                     \
  EXPECT_EQ(offsetof(OrtApi, name) / sizeof(void*), slot); \
  EXPECT_EQ(parameter_count(decltype(OrtApi::name){}), parameter_count(ours.name));
  TREADLE_ORT_CALLS(TREADLE_CHECK)
#undef TREADLE_CHECK
}

}  // namespace
