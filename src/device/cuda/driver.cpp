#include "device/cuda/driver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {
namespace {

// After these, only a new process can use the card. By number, as older headers lack some.
constexpr std::array sticky_errors{214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};

Driver open_driver() {
  try {
    const os::SharedLibrary library("libcuda.so.1");
    Driver driver;
#define TREADLE_QUOTE(symbol) #symbol
#define TREADLE_FIND(call) driver.call = library.require<decltype(::call)>(TREADLE_QUOTE(call));
    TREADLE_DRIVER_CALLS(TREADLE_FIND)
#undef TREADLE_FIND
#undef TREADLE_QUOTE
    driver.get_edges = reinterpret_cast<decltype(driver.get_edges)>(library.find("cuGraphGetEdges_v2"));
    driver.add_edges = reinterpret_cast<Driver::ChangeEdges*>(library.find("cuGraphAddDependencies_v2"));
    driver.remove_edges = reinterpret_cast<Driver::ChangeEdges*>(library.find("cuGraphRemoveDependencies_v2"));
    return driver;
  } catch (const ModelError& error) {
    throw ModelError(fmt::format("there is no NVIDIA driver ({})", error.what()));
  }
}

}  // namespace

const Driver& Driver::get() {
  static const Driver driver = open_driver();
  return driver;
}

void Driver::check(CUresult result, const char* what) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  const bool is_known =
      cuGetErrorName(result, &name) == CUDA_SUCCESS && cuGetErrorString(result, &meaning) == CUDA_SUCCESS;
  const std::string message = is_known ? fmt::format("{} failed with {}: {}", what, name, meaning)
                                       : fmt::format("{} failed with error {}", what, static_cast<int>(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message, 0);
  if (std::ranges::contains(sticky_errors, static_cast<int>(result))) throw DeviceLost(message);
  throw ModelError(message);
}

}  // namespace treadle::device
