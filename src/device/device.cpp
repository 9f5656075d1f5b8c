#include "device/device.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {

void Device::copy_tensor(const TensorView& to, const TensorView& from, void* stream) {
  if (from.size() == 0) return;
  CopyLoops loops = plan_copy(to, from);
  if (loops.extents.size() >= StridedCopy::most_axes) {
    throw InvalidInput(fmt::format("a tensor on the card may be scattered along at most {} axes; pack it first",
                                   StridedCopy::most_axes - 1));
  }
  // The widest unit that every address is a multiple of.
  std::uint64_t bits =
      16 | loops.run | reinterpret_cast<std::uintptr_t>(to.data) | reinterpret_cast<std::uintptr_t>(from.data);
  for (const std::int64_t stride : loops.to_strides) bits |= stride;
  for (const std::int64_t stride : loops.from_strides) bits |= stride;
  const auto unit = static_cast<int>(bits & -bits);
  loops.extents.push_back(static_cast<std::int64_t>(loops.run) / unit);
  loops.to_strides.push_back(unit);
  loops.from_strides.push_back(unit);

  StridedCopy strided{.to = static_cast<char*>(const_cast<void*>(to.data)),
                      .from = static_cast<const char*>(from.data),
                      .units = volume(loops.extents),
                      .axes = static_cast<int>(loops.extents.size()),
                      .unit = unit};
  std::ranges::copy(loops.extents, strided.extents);
  std::ranges::copy(loops.to_strides, strided.to_strides);
  std::ranges::copy(loops.from_strides, strided.from_strides);
  copy(strided, stream);
}

}  // namespace treadle::device
