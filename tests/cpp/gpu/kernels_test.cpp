// The copy kernels, against the same copies on the host. Whole buffers are compared, so a stray write shows.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "card.hpp"
#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "core/numeric.hpp"

namespace treadle::test {
namespace {

using device::Handle;
using device::Memory;
using device::Segment;

char* at(const Handle& memory, std::size_t offset) { return static_cast<char*>(memory.get()) + offset; }

struct Kernels : FirstCard {
  std::string noise(std::size_t bytes) {
    std::string text(bytes, 0);
    for (std::size_t start = 0; start < bytes; start += sizeof(std::uint64_t)) {
      const std::uint64_t word = random();
      std::memcpy(&text[start], &word, std::min(sizeof word, bytes - start));
    }
    return text;
  }

  // Copies a strided view to a packed one, and back to where it was in an empty buffer.
  void expect_round_trip(TensorView strided, std::size_t origin, std::size_t buffer_bytes) {
    std::string source = noise(buffer_bytes);
    std::string expected(buffer_bytes, 0);
    const auto in = [&](char* buffer) {
      return TensorView{buffer + origin, strided.dtype, strided.shape, strided.strides};
    };
    const Tensor packed = Tensor::copy_of(in(source.data()));
    const Handle from = place(Memory::card, source);
    const Handle middle = place(Memory::card, std::string(packed.bytes(), 0));
    const Handle back = place(Memory::card, expected);
    const TensorView packed_there{middle.get(), strided.dtype, strided.shape};
    card->copy_tensor(packed_there, in(at(from, 0)), stream.get());
    card->copy_tensor(in(at(back, 0)), packed_there, stream.get());
    copy_on_host(in(expected.data()), packed);
    EXPECT_TRUE(fetch(middle.get(), packed.bytes()) ==
                std::string_view(static_cast<char*>(packed.data()), packed.bytes()));
    EXPECT_TRUE(fetch(back.get(), buffer_bytes) == expected);
  }

  std::mt19937_64 random{1};
};

TEST_F(Kernels, StridedCopiesAreExactInEveryUnitAndLayout) {
  for (const std::int64_t unit : {1, 2, 4, 8, 16}) {
    // Transposed, sliced, reversed, broadcast and packed, in runs of `unit` bytes.
    for (const Shape& steps : {Shape{1, 3, 15}, {150, 21, 3}, {-35, -7, -1}, {0, 7, 1}, {35, 7, 1}}) {
      SCOPED_TRACE("unit " + std::to_string(unit) + ", steps " + to_text(steps));
      expect_round_trip(
          {nullptr, DType::uint8, {3, 5, 7, unit}, {steps[0] * unit, steps[1] * unit, steps[2] * unit, 1}}, 129 * unit,
          600 * unit);
    }
  }
}

TEST_F(Kernels, AStridedCopyMayBeLargerThanItsGridOrHaveManyAxes) {
  expect_round_trip({nullptr, DType::uint8, {1031, 1033}, {1, 1031}}, 0, 1031 * 1033);
  expect_round_trip({nullptr, DType::int16, Shape(10, 2), {2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}}, 0, 2048);
}

// Three rows are gathered into a batch and scattered in another order, batch after batch: plainly, then by a graph.
// With more than one run, the batch axis is not the first.
TEST_F(Kernels, RowsAreGatheredAndScatteredInEveryUnit) {
  constexpr std::uint32_t rows = 3;
  for (const std::uint64_t run_bytes : {1, 6, 7, 12, 24, 48, 40004, 100001, 160000}) {
    for (const std::uint64_t runs : {1, 2}) {
      SCOPED_TRACE(std::to_string(runs) + " run(s) of " + std::to_string(run_bytes));
      const std::size_t row_bytes = runs * run_bytes;
      const std::string blank((rows + 1) * row_bytes, 0);
      const Handle batch = place(Memory::card, blank);
      const Handle counters = place(Memory::card, std::string(8, 0));
      const Handle ended = place(Memory::pinned, std::string(4, 0));
      const Handle tables = card->allocate(Memory::pinned, sizeof(Segment) * 2 * rows * device::mailbox_slots);
      const Handle fetched = card->allocate(Memory::card, sizeof(Segment) * rows);
      auto* scratch = static_cast<Segment*>(fetched.get());
      const auto enqueue = [&] {
        auto* table = static_cast<Segment*>(tables.get());
        auto* count = static_cast<std::uint32_t*>(counters.get());
        card->move_rows({table, 2 * rows, count, nullptr, scratch}, rows, row_bytes, stream.get());
        card->move_rows({table + rows, 2 * rows, count, static_cast<std::uint32_t*>(ended.get()), scratch}, rows,
                        row_bytes, stream.get());
      };
      const Handle graph = card->capture(stream.get(), device::KernelOrder::strict, enqueue);

      for (std::uint32_t number = 0; number < 4; ++number) {
        const std::string given = noise(rows * row_bytes);
        const Handle inputs = place(number % 2 == 0 ? Memory::pinned : Memory::card, given);
        const Handle outputs = place(Memory::pinned, blank);
        std::string expected_batch = blank;
        std::string expected_outputs = blank;
        Segment* table = static_cast<Segment*>(tables.get()) + number % device::mailbox_slots * 2 * rows;
        for (std::size_t row = 0; row < rows; ++row) {
          const std::size_t target = (row + 1) % rows * row_bytes;
          table[row] = {
              at(batch, row * run_bytes), at(inputs, row * row_bytes), run_bytes, runs, rows * run_bytes, run_bytes};
          table[rows + row] = {at(outputs, target), at(batch, row * run_bytes), run_bytes, runs, run_bytes,
                               rows * run_bytes};
          for (std::size_t run = 0; run < runs; ++run) {
            given.copy(&expected_batch[(run * rows + row) * run_bytes], run_bytes, (row * runs + run) * run_bytes);
          }
          // The first row stands for a spare one, which is not scattered.
          if (row > 0) given.copy(&expected_outputs[target], row_bytes, row * row_bytes);
        }
        table[rows] = {.count = 1};
        number < 2 ? enqueue() : card->launch(graph.get(), stream.get());

        // The count alone must show that the outputs are there.
        while (std::atomic_ref(*static_cast<std::uint32_t*>(ended.get())).load() == number) card->check_health();
        EXPECT_TRUE(std::string_view(at(outputs, 0), blank.size()) == expected_outputs) << "batch " << number;
        EXPECT_TRUE(fetch(batch.get(), blank.size()) == expected_batch) << "batch " << number;
        EXPECT_EQ(*static_cast<std::uint32_t*>(ended.get()), number + 1);
      }
      sources.clear();
    }
  }
}

TEST_F(Kernels, AScatterMarksExactlyTheRowsThatHoldNaN) {
  constexpr std::uint32_t rows = 11;
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16, DType::float64, DType::float8_e4m3}) {
    for (const std::int64_t width : {1, 3, 6, 16, 40001}) {
      SCOPED_TRACE(std::to_string(width) + " of " + std::string(name_of(dtype)));
      std::vector<double> values(rows * width, dtype == DType::float8_e4m3 ? -448 : -INFINITY);
      for (std::uint32_t row = 1; row < rows; row += 3) values[row * width + random() % width] = NAN;
      const Tensor given = from_doubles(values, dtype, {rows, width});
      const std::string bytes(static_cast<char*>(given.data()), given.bytes());
      const std::size_t row_bytes = bytes.size() / rows;
      const Handle from = place(Memory::card, bytes);
      const Handle to = place(Memory::pinned, std::string(bytes.size(), 0));
      const Handle counters = place(Memory::card, std::string(8, 0));
      const Handle ended = place(Memory::pinned, std::string(4, 0));
      const Handle tables = card->allocate(Memory::pinned, sizeof(Segment) * rows);
      const Handle fetched = card->allocate(Memory::card, sizeof(Segment) * rows);
      auto* table = static_cast<Segment*>(tables.get());
      for (std::uint32_t row = 0; row < rows; ++row)
        table[row] = {at(to, row * row_bytes), at(from, row * row_bytes), row_bytes, 1, 0, 0, dtype};
      auto* count = static_cast<std::uint32_t*>(ended.get());
      card->move_rows(
          {table, rows, static_cast<std::uint32_t*>(counters.get()), count, static_cast<Segment*>(fetched.get())}, rows,
          row_bytes, stream.get());

      while (std::atomic_ref(*count).load() == 0) card->check_health();
      for (std::uint32_t row = 0; row < rows; ++row) EXPECT_EQ(table[row].saw_nan, row % 3 == 1) << "row " << row;
      EXPECT_TRUE(std::string_view(at(to, 0), bytes.size()) == bytes);
      card->drain(stream.get());
      sources.clear();
    }
  }
}

TEST_F(Kernels, WorkOnOneThreadsDefaultStreamIsWaitedForFromAnother) {
  void* const per_thread_stream = reinterpret_cast<void*>(2);
  const std::string bytes = noise(32 << 20);
  const Handle there = place(Memory::card, bytes);
  const Handle back = place(Memory::pinned, std::string(bytes.size(), 0));
  card->drain(stream.get());
  card->transfer(back.get(), there.get(), bytes.size(), per_thread_stream);
  std::jthread([&] { card->drain(per_thread_stream); }).join();
  EXPECT_EQ(std::string_view(at(back, bytes.size() - 64), 64), bytes.substr(bytes.size() - 64));
}

}  // namespace
}  // namespace treadle::test
