#include "driver_survey.hpp"

#include <array>

#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

std::string driver_release() {
  std::array<char, 96> release{};
  try {
    const os::SharedLibrary nvml("libnvidia-ml.so.1");
    if (nvml.require<int()>("nvmlInit_v2")() == 0)
      nvml.require<int(char*, unsigned)>("nvmlSystemGetDriverVersion")(release.data(), release.size());
  } catch (const ModelError&) {
    return "";  // Containers and Jetsons may have CUDA without it.
  }
  return release.data();
}

DriverSurvey::Card survey_card(const os::SharedLibrary& cuda, int ordinal) {
  constexpr int capability_major = 75, capability_minor = 76;
  int device = 0, major = 0, minor = 0;
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  cuda.require<int(int*, int)>("cuDeviceGet")(&device, ordinal);
  cuda.require<int(char*, int, int)>("cuDeviceGetName")(name.data(), name.size(), device);
  cuda.require<int(std::size_t*, int)>("cuDeviceTotalMem_v2")(&bytes, device);
  auto* const attribute = cuda.require<int(int*, int, int)>("cuDeviceGetAttribute");
  attribute(&major, capability_major, device);
  attribute(&minor, capability_minor, device);
  return {name.data(), 10 * major + minor, bytes};
}

}  // namespace

DriverSurvey DriverSurvey::take() {
  const os::SharedLibrary cuda("libcuda.so.1");
  DriverSurvey survey{.release = driver_release()};
  cuda.require<int(int*)>("cuDriverGetVersion")(&survey.cuda_version);
  survey.error = cuda.require<int(unsigned)>("cuInit")(0);
  if (survey.error != 0) {
    const char* name = nullptr;
    cuda.require<int(int, const char**)>("cuGetErrorName")(survey.error, &name);
    survey.error_name = name != nullptr ? name : "error " + std::to_string(survey.error);
    return survey;
  }
  int count = 0;
  cuda.require<int(int*)>("cuDeviceGetCount")(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) survey.cards.push_back(survey_card(cuda, ordinal));
  return survey;
}

}  // namespace treadle::cli
