#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <shared_mutex>
#include <vector>

#include "device/device.hpp"
#include "gate.hpp"

namespace treadle::standin {

/// One piece of work on a stream, or in a graph.
struct Work {
  /// Runs on the stream's thread, unless the card has faulted.
  std::function<void()> run;
  /// Runs on the caller's thread each time the work is put on a stream, directly or by a graph.
  std::function<void(void* stream)> submitted;
  /// It only waits, and touches no memory.
  bool waits = false;
};

/// A card made of host memory, with a thread for each stream. It ends the process on any use that CUDA forbids.
/// Safe from any thread; lives as long as the process.
class SimulatedCard final : public device::Device {
 public:
  static constexpr int count = 256;

  /// Has Treadle open these in place of CUDA's.
  static void install();
  [[nodiscard]] static SimulatedCard& get(int ordinal);
  /// The one that is current on this thread, or null.
  [[nodiscard]] static SimulatedCard* current() noexcept;

  /// Treadle owns what it opens in name only, and lets go of a card that it fails to open.
  static void operator delete(SimulatedCard* /*card*/, std::destroying_delete_t /*tag*/) {}

  [[nodiscard]] int ordinal() const noexcept override { return ordinal_; }
  [[nodiscard]] std::string name() const override { return is_hopper_ ? "simulated card, sm_90" : "simulated card"; }
  device::Handle make_current() override;
  device::MemoryReport memory() override;
  device::Handle allocate(device::Memory memory, std::size_t bytes) override;
  device::Handle pin(void* start, std::size_t bytes) override;
  device::Handle create_stream(int urgency) override;
  device::Handle create_event() override;
  void record(void* event, void* stream) override;
  bool has_reached(void* event) override;
  bool is_idle(void* stream) override;
  void drain(void* stream) override;
  void order_after(void* stream, void* event) override;
  void check_health() override;
  void transfer(void* to, const void* from, std::size_t bytes, void* stream) override;
  void copy(const device::StridedCopy& copy, void* stream) override;
  void move_rows(const device::RowMove& move, std::uint32_t segments, std::size_t largest, void* stream) override;
  void run_kernel(const void* image, std::string_view name, device::Grid grid, const void* argument,
                  void* stream) override;
  std::unique_ptr<device::JpegDecoder> open_jpeg_decoder() override;
  device::Handle capture(void* stream, device::KernelOrder order, const std::function<void()>& enqueue) override;
  void launch(void* graph, void* stream) override;

  /// Begins a call that may be failed on purpose: see sabotage.hpp. Throws ModelError or DeviceLost.
  void attempt(const char* call);
  void submit(Work work, void* stream);
  [[nodiscard]] bool is_capturing(void* stream);
  [[nodiscard]] bool is_urgent(void* stream);
  /// Whether all these bytes lie in one live allocation of that kind.
  [[nodiscard]] bool holds(device::Memory memory, const void* start, std::size_t bytes) const;

  [[nodiscard]] std::size_t used(device::Memory memory) const;
  [[nodiscard]] int captures() const noexcept { return captures_; }
  [[nodiscard]] int strict_captures() const noexcept { return strict_captures_; }
  [[nodiscard]] int uploads() const noexcept { return uploads_; }
  [[nodiscard]] int downloads() const noexcept { return downloads_; }
  /// The sizes of the batches that its JPEG hardware has taken.
  [[nodiscard]] std::vector<std::size_t> jpeg_batches();
  [[nodiscard]] bool has_faulted() const noexcept { return faulted_; }

  void play_hopper() noexcept { is_hopper_ = true; }
  void set_capacity(std::size_t bytes) noexcept { capacity_ = bytes; }
  /// Refuses any larger allocation, of either kind, as a nearly full card would.
  void set_largest_allocation(std::size_t bytes) noexcept { largest_allocation_ = bytes; }
  /// With none, it has no JPEG hardware. Read once, when that is opened.
  void set_jpeg_engines(unsigned engines) noexcept { jpeg_engines_ = engines; }
  void refuse_next_jpeg_batch() noexcept { refuses_jpegs_ = true; }
  /// Holds the JPEG hardware's next batch at the gate.
  void stall_jpeg(std::shared_ptr<Gate> gate);
  /// Fails the next captures, as a device-wide sync on another thread would.
  void spoil_captures(int number) noexcept { captures_to_spoil_ = number; }
  /// Holds the stream's later work at the gate.
  void stall(void* stream, const std::shared_ptr<Gate>& gate);
  /// A sticky fault: no more work runs, and every call from now on throws DeviceLost.
  void inject_fault();

 private:
  class Stream;
  class Jpeg;
  struct Event;
  struct Allocation {
    std::size_t bytes;
    device::Memory memory;
  };

  explicit SimulatedCard(int ordinal) : ordinal_(ordinal) {}
  /// Begins a call that only a fault can fail.
  void attempt_query(const char* call);
  Stream& stream_of(void* handle);
  void require_reachable(const void* start, std::size_t bytes) const;
  void run_segments(const device::RowMove& move, std::uint32_t segments) const;

  int ordinal_;
  std::atomic<std::size_t> capacity_{std::size_t{1} << 32};
  std::atomic<std::size_t> largest_allocation_{SIZE_MAX};
  std::atomic<bool> is_hopper_{false};
  std::atomic<int> captures_{0};
  std::atomic<int> strict_captures_{0};
  std::atomic<int> captures_to_spoil_{0};
  std::atomic<int> uploads_{0};
  std::atomic<int> downloads_{0};

  std::atomic<unsigned> jpeg_engines_{3};
  std::atomic<bool> refuses_jpegs_{false};
  std::mutex jpeg_mutex_;
  std::vector<std::size_t> jpeg_batches_;
  std::shared_ptr<Gate> jpeg_gate_;

  /// A fault is reported only once the work that was running has stopped.
  std::atomic<bool> stopping_{false};
  std::atomic<int> running_{0};
  std::atomic<bool> faulted_{false};

  mutable std::shared_mutex memory_mutex_;
  std::map<const char*, Allocation> allocations_;

  std::mutex streams_mutex_;
  std::vector<Stream*> streams_;
  std::vector<Stream*> spare_streams_;
  std::once_flag legacy_made_;
  device::Handle legacy_stream_;
};

}  // namespace treadle::standin
