#include "backend/tensorrt/api.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::trt {

std::shared_ptr<Library> open_sdk() {
  throw ModelError("this Treadle was built without TensorRT's C++ SDK; build it again with TensorRT_ROOT set");
}

}  // namespace treadle::backend::trt
