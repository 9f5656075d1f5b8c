#pragma once

#include "device/device.hpp"

namespace treadle::device {

/// The card's JPEG hardware, through nvJPEG. Throws ModelError with the reason where either is missing.
/// Safe from any thread.
[[nodiscard]] std::unique_ptr<JpegDecoder> open_nvjpeg(Device& device);

}  // namespace treadle::device
