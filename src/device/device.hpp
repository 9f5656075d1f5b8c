#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "device/segment.hpp"
#include "treadle/tensor.hpp"

namespace treadle::device {

/// Streams have an urgency from 0 to this.
inline constexpr int most_urgency = 5;

enum class Memory { card, pinned };

/// A card's memory in bytes, over all the programs that use it.
struct MemoryReport {
  std::size_t free;
  std::size_t total;
};

/// A kernel may be launched so as to start before the one that it follows has ended. In `strict` order, none does.
enum class KernelOrder { as_launched, strict };

/// A vendor's object, given back to its device with its last owner.
using Handle = std::shared_ptr<void>;

/// A kernel's threads.
struct Grid {
  std::array<unsigned, 3> blocks{1, 1, 1};
  std::array<unsigned, 2> threads{1, 1};
};

/// One JPEG file, and where on the card its packed RGB pixels go.
struct JpegJob {
  std::string_view file;
  void* pixels;
  int width;
  int height;
};

/// A card's JPEG hardware. One thread at a time, with nothing in flight between its calls.
class JpegDecoder {
 public:
  virtual ~JpegDecoder() = default;

  /// How many files it decodes at once.
  [[nodiscard]] virtual unsigned engines() const noexcept = 0;
  /// Puts a batch on the stream. False where it refuses one of the files, and so all of them.
  [[nodiscard]] virtual bool decode(std::span<const JpegJob> jobs, void* stream) = 0;
};

/// One card. Every method is safe from any thread and leaves that thread's current context as it was. They throw
/// OutOfMemory, DeviceLost once the card has faulted, or ModelError. Streams and events are passed as the vendor's
/// own handles, so that a caller's stream serves as well as ours.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual int ordinal() const noexcept = 0;
  /// The card's kind, which is all that a plan depends on. It ends with the architecture, as in "sm_90".
  [[nodiscard]] virtual std::string name() const = 0;
  /// Makes the card current on this thread until the handle goes, for calls into a back end.
  [[nodiscard]] virtual Handle make_current() = 0;

  [[nodiscard]] virtual MemoryReport memory() = 0;
  /// Aligned to 512 bytes. Giving it back may wait for the card, so keep that off the dispatcher.
  [[nodiscard]] virtual Handle allocate(Memory memory, std::size_t bytes) = 0;
  /// Has host memory serve as pinned until the handle goes, which may wait for the card. Null where it cannot.
  [[nodiscard]] virtual Handle pin(void* start, std::size_t bytes) = 0;

  /// Never ordered against the legacy default stream. Its work goes ahead of that of a lower `urgency`.
  [[nodiscard]] virtual Handle create_stream(int urgency) = 0;
  [[nodiscard]] virtual Handle create_event() = 0;
  virtual void record(void* event, void* stream) = 0;
  [[nodiscard]] virtual bool has_reached(void* event) = 0;
  [[nodiscard]] virtual bool is_idle(void* stream) = 0;
  /// Sleeps until the stream has done all that it holds. Fails only where the stream or the card is unusable.
  virtual void drain(void* stream) = 0;
  /// Holds the stream's later work until the event is reached.
  virtual void order_after(void* stream, void* event) = 0;
  /// Throws DeviceLost if the card has faulted.
  virtual void check_health() = 0;

  /// Between pinned memory and the card, either way, on a copy engine.
  virtual void transfer(void* to, const void* from, std::size_t bytes, void* stream) = 0;
  virtual void copy(const StridedCopy& copy, void* stream) = 0;
  /// Runs the first `segments` of the current table; the largest holds about `largest` bytes.
  virtual void move_rows(const RowMove& move, std::uint32_t segments, std::size_t largest, void* stream) = 0;

  /// Runs a kernel of one argument from a compiled image, which is loaded at first use. `name` must be a literal.
  virtual void run_kernel(const void* image, std::string_view name, Grid grid, const void* argument, void* stream) = 0;
  /// Throws ModelError with the reason where the card has no such hardware, or its library is missing.
  [[nodiscard]] virtual std::unique_ptr<JpegDecoder> open_jpeg_decoder() = 0;

  /// Records what `enqueue` puts on the stream. Throws ModelError, and leaves the stream usable, where it cannot.
  [[nodiscard]] virtual Handle capture(void* stream, KernelOrder order, const std::function<void()>& enqueue) = 0;
  virtual void launch(void* graph, void* stream) = 0;

  /// Copies between views of one shape, each on this card or pinned.
  void copy_tensor(const TensorView& to, const TensorView& from, void* stream);
};

/// Opens the card with this CUDA ordinal. Throws ModelError with the reason where there is none such.
[[nodiscard]] std::unique_ptr<Device> open_cuda(int ordinal);

}  // namespace treadle::device
