#include "device/device.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {

std::unique_ptr<Device> open_cuda(int /*ordinal*/) {
  throw ModelError("this Treadle was built without CUDA; build it again with nvcc on the PATH");
}

}  // namespace treadle::device
