#include "core/host_copy.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "core/layout.hpp"

namespace treadle {
namespace {

// `Run` is loops.run where that is a small constant, so that the memcpy becomes one move; otherwise 0.
template <std::size_t Run>
void copy_axis(const CopyLoops& loops, std::size_t axis, std::byte* to, const std::byte* from) {
  const std::int64_t extent = loops.extents[axis];
  const std::int64_t to_stride = loops.to_strides[axis];
  const std::int64_t from_stride = loops.from_strides[axis];
  if (axis + 1 < loops.extents.size()) {
    for (std::int64_t i = 0; i < extent; ++i)
      copy_axis<Run>(loops, axis + 1, to + i * to_stride, from + i * from_stride);
    return;
  }
  const std::size_t run = Run != 0 ? Run : loops.run;
  for (std::int64_t i = 0; i < extent; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, run);
}

}  // namespace

void copy_on_host(const TensorView& to, const TensorView& from) {
  if (from.size() == 0) return;
  auto* target = static_cast<std::byte*>(const_cast<void*>(to.data));
  const auto* source = static_cast<const std::byte*>(from.data);
  if (is_packed(to) && is_packed(from)) {
    std::memcpy(target, source, from.bytes());
    return;
  }
  const CopyLoops loops = plan_copy(to, from);
  switch (loops.run) {
    case 1:
      return copy_axis<1>(loops, 0, target, source);
    case 2:
      return copy_axis<2>(loops, 0, target, source);
    case 4:
      return copy_axis<4>(loops, 0, target, source);
    case 8:
      return copy_axis<8>(loops, 0, target, source);
    default:
      return copy_axis<0>(loops, 0, target, source);
  }
}

void copy_past_cache(void* to, const void* from, std::size_t bytes) noexcept {
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  std::size_t done = 0;
#if defined(__x86_64__)
  constexpr std::size_t line = 64;
  done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  std::memcpy(target, source, done);
  for (; done + line <= bytes; done += line) {
    __builtin_prefetch(source + std::min(done + 32 * line, bytes - 1), 0, 2);
    const auto* in = reinterpret_cast<const __m128i*>(source + done);
    auto* out = reinterpret_cast<__m128i*>(target + done);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) _mm_stream_si128(out + i, _mm_loadu_si128(in + i));
  }
  _mm_sfence();
#endif
  std::memcpy(target + done, source + done, bytes - done);
}

}  // namespace treadle
