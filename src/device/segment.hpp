// What the host and the copy kernels share. Compiled by nvcc too.
#pragma once

#include <cstdint>

#include "treadle/dtype.hpp"

namespace treadle::device {

/// One copy of `count` runs of `bytes`. Either end may be pinned host memory.
struct alignas(16) Segment {
  void* to;
  const void* from;
  std::uint64_t bytes;
  std::uint64_t count;
  std::uint64_t to_pitch;
  std::uint64_t from_pitch;
  /// Where this is a floating type, the copy sets `saw_nan` in the pinned table if it meets one.
  DType searched_as = DType::uint8;
  bool saw_nan = false;
};

/// How many batches a lane may have in flight.
inline constexpr std::uint32_t mailbox_slots = 2;

/// A gather or a scatter. A graph freezes these fields, so the kernel finds its segments through a count of batches
/// that the card keeps: one launch starts a whole batch, and one read shows that it has ended.
struct RowMove {
  /// Pinned: `mailbox_slots` tables, `slot_stride` segments apart.
  Segment* tables;
  std::uint32_t slot_stride;
  /// On the card, zero at first: batches ended, and blocks done.
  std::uint32_t* counters;
  /// Pinned. A scatter ends its batch by writing the number of batches ended here. Null in a gather.
  std::uint32_t* ended;
  /// On the card: room for one table.
  Segment* scratch;
  /// Pinned, and null unless tracing. For each mailbox slot, when its gather began and its scatter ended, in
  /// nanoseconds on the card's clock.
  std::uint64_t* stamps;
};

/// A copy between any two layouts, in units of `unit` bytes. The last axis varies fastest.
struct StridedCopy {
  static constexpr int most_axes = 12;

  char* to;
  const char* from;
  std::int64_t extents[most_axes];       // NOLINT(modernize-avoid-c-arrays): kernels cannot call std::array
  std::int64_t to_strides[most_axes];    // NOLINT(modernize-avoid-c-arrays)
  std::int64_t from_strides[most_axes];  // NOLINT(modernize-avoid-c-arrays)
  std::int64_t units;
  int axes;
  int unit;
};

}  // namespace treadle::device
