// The copies that make and undo batches. Loaded by name from cuda_device.cpp.
#include <cstdint>

#include "core/nan_test.hpp"
#include "device/segment.hpp"

namespace {

using treadle::NanTest;
using treadle::device::RowMove;
using treadle::device::Segment;
using treadle::device::StridedCopy;

constexpr unsigned words_per_segment = sizeof(Segment) / sizeof(uint4);

__device__ Segment* current_table(const RowMove& move) {
  return move.tables + move.counters[0] % treadle::device::mailbox_slots * move.slot_stride;
}

__device__ void stamp(const RowMove& move) {
  if (move.stamps == nullptr) return;
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  move.stamps[move.counters[0] % treadle::device::mailbox_slots * 2 + (move.ended != nullptr ? 1 : 0)] = now;
}

__device__ std::uint64_t search(const NanTest& finds_nan, std::uint64_t unit) { return finds_nan(unit); }

__device__ std::uint64_t search(const NanTest& finds_nan, uint4 unit) {
  return finds_nan(std::uint64_t{unit.y} << 32 | unit.x) | finds_nan(std::uint64_t{unit.w} << 32 | unit.z);
}

// Returns whether this thread met a NaN. A unit holds whole elements.
template <class Unit>
__device__ bool copy_segment(const Segment& segment) {
  const NanTest finds_nan = treadle::nan_test(segment.searched_as);
  std::uint64_t found = 0;
  const auto searched = [&](Unit unit) {
    found |= search(finds_nan, unit);
    return unit;
  };
  const std::uint64_t step = std::uint64_t{gridDim.y} * blockDim.x;
  std::uint64_t i = std::uint64_t{blockIdx.y} * blockDim.x + threadIdx.x;
  const std::uint64_t run = segment.bytes / sizeof(Unit);
  auto* to = static_cast<Unit*>(segment.to);
  const auto* from = static_cast<const Unit*>(segment.from);
  if (segment.count != 1) {
    const std::uint64_t to_pitch = segment.to_pitch / sizeof(Unit);
    const std::uint64_t from_pitch = segment.from_pitch / sizeof(Unit);
    for (; i < run * segment.count; i += step)
      to[i / run * to_pitch + i % run] = searched(from[i / run * from_pitch + i % run]);
    return found != 0;
  }
  // Several loads in flight hide the bus's latency when the source is host memory.
  constexpr int ahead = 4;
  for (; i < run; i += ahead * step) {
    Unit values[ahead];
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      if (i + k * step < run) values[k] = from[i + k * step];
    }
#pragma unroll
    for (int k = 0; k < ahead; ++k) {
      if (i + k * step < run) to[i + k * step] = searched(values[k]);
    }
  }
  return found != 0;
}

__device__ bool copy_in_widest_units(const Segment& segment) {
  const std::uint64_t bits = reinterpret_cast<std::uint64_t>(segment.to) |
                             reinterpret_cast<std::uint64_t>(segment.from) | segment.bytes |
                             (segment.count != 1 ? segment.to_pitch | segment.from_pitch : 0);
  if (bits % 16 == 0) return copy_segment<uint4>(segment);
  if (bits % 8 == 0) return copy_segment<std::uint64_t>(segment);
  if (bits % 4 == 0) return copy_segment<std::uint32_t>(segment);
  return bits % 2 == 0 ? copy_segment<std::uint16_t>(segment) : copy_segment<std::uint8_t>(segment);
}

template <class Unit>
__device__ void copy_units(const StridedCopy& copy) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < copy.units; i += step) {
    std::int64_t rest = i;
    std::int64_t to = 0;
    std::int64_t from = 0;
    for (int axis = copy.axes - 1; axis > 0; --axis) {
      const std::int64_t index = rest % copy.extents[axis];
      rest /= copy.extents[axis];
      to += index * copy.to_strides[axis];
      from += index * copy.from_strides[axis];
    }
    *reinterpret_cast<Unit*>(copy.to + to + rest * copy.to_strides[0]) =
        *reinterpret_cast<const Unit*>(copy.from + from + rest * copy.from_strides[0]);
  }
}

}  // namespace

// Blocks that each read one line of host memory take turns, a microsecond each, and hold up the whole card meanwhile.
// So one block fetches the table for all.
extern "C" __global__ void treadle_fetch_table(const RowMove move, const std::uint32_t segments) {
  const auto* table = reinterpret_cast<const uint4*>(current_table(move));
  for (unsigned word = threadIdx.x; word < segments * words_per_segment; word += blockDim.x) {
    reinterpret_cast<uint4*>(move.scratch)[word] = __ldcv(table + word);
  }
}

// blockIdx.x is the segment, and blockIdx.y the share of it. With more than one block, the table has been fetched.
extern "C" __global__ void treadle_move_rows(const RowMove move) {
  __shared__ uint4 words[words_per_segment];
  const unsigned blocks = gridDim.x * gridDim.y;
  if (move.ended == nullptr && (blockIdx.x | blockIdx.y | threadIdx.x) == 0) stamp(move);
  if (threadIdx.x < words_per_segment) {
    const Segment* own = blocks == 1 ? current_table(move) : move.scratch + blockIdx.x;
    words[threadIdx.x] = __ldcv(reinterpret_cast<const uint4*>(own) + threadIdx.x);
  }
  __syncthreads();

  const bool met_nan = copy_in_widest_units(*reinterpret_cast<const Segment*>(words));
  if (move.ended == nullptr) return;

  const bool saw_nan = __syncthreads_or(met_nan) != 0;
  if (threadIdx.x != 0) return;
  if (saw_nan) current_table(move)[blockIdx.x].saw_nan = true;
  // The host must see every block's writes before it sees the batch end. A fence toward the host is dear, and the
  // last block's carries the others' writes with it.
  if (blocks > 1) {
    __threadfence();
    if (atomicInc(move.counters + 1, blocks - 1) != blocks - 1) return;
  }
  stamp(move);
  // Counted before the fence, as the host may start the next batch on another stream.
  const std::uint32_t ended = ++move.counters[0];
  __threadfence_system();
  *static_cast<volatile std::uint32_t*>(move.ended) = ended;
}

extern "C" __global__ void treadle_copy_strided(const StridedCopy copy) {
  switch (copy.unit) {
    case 16:
      return copy_units<uint4>(copy);
    case 8:
      return copy_units<std::uint64_t>(copy);
    case 4:
      return copy_units<std::uint32_t>(copy);
    case 2:
      return copy_units<std::uint16_t>(copy);
    default:
      return copy_units<std::uint8_t>(copy);
  }
}
