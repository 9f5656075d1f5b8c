#include "simulated_card.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include "breach.hpp"
#include "core/numeric.hpp"
#include "os/process.hpp"
#include "runtime/card/card.hpp"
#include "sabotage.hpp"
#include "treadle/errors.hpp"
#include "vision/codecs/codec.hpp"
#include "vision/search.hpp"
#include "vision/warp.hpp"

namespace treadle::standin {
namespace {

using device::Handle;
using device::Memory;
using Graph = std::vector<Work>;

struct Capture {
  void* stream;
  Graph graph;
  bool spoiled = false;
};

thread_local SimulatedCard* current_card = nullptr;
thread_local Capture* open_capture = nullptr;

// CUDA refuses to allocate or wait on a thread that is capturing, and spoils the capture.
void refuse_while_capturing() {
  if (open_capture == nullptr) return;
  open_capture->spoiled = true;
  throw ModelError("operation not permitted when stream is capturing");
}

void copy_axis(const device::StridedCopy& copy, int axis, char* to, const char* from) {
  const bool is_last = axis == copy.axes - 1;
  if (is_last && copy.to_strides[axis] == copy.unit && copy.from_strides[axis] == copy.unit) {
    std::memcpy(to, from, copy.extents[axis] * copy.unit);
    return;
  }
  require(!is_last, "a copy's last axis is not its run of units");
  for (std::int64_t i = 0; i < copy.extents[axis]; ++i) {
    copy_axis(copy, axis + 1, to + i * copy.to_strides[axis], from + i * copy.from_strides[axis]);
  }
}

}  // namespace

/// Safe from any thread; never destroyed.
class SimulatedCard::Stream {
 public:
  Stream(SimulatedCard& owner, bool is_urgent) : card(owner), urgent(is_urgent) {
    const Spared spared;
    os::start_thread("standin-stream", [this] { serve(); }).detach();
  }

  void push(std::span<const Work> works) {
    for (const Work& work : works) {
      if (work.submitted) work.submitted(this);
    }
    {
      const std::scoped_lock lock(mutex_);
      queue_.insert(queue_.end(), works.begin(), works.end());
      pushed_ += works.size();
    }
    arrived_.notify_one();
  }

  std::uint64_t position() {
    const std::scoped_lock lock(mutex_);
    return pushed_;
  }

  [[nodiscard]] bool has_passed(std::uint64_t position) const { return done_ >= position; }

  void await(std::uint64_t position) {
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, [&] { return has_passed(position) || card.faulted_; });
  }

  void wake_waiters() {
    const std::scoped_lock lock(mutex_);
    progressed_.notify_all();
  }

  SimulatedCard& card;
  const bool urgent;
  std::atomic<bool> capturing{false};

 private:
  void serve() {
    const Spared spared;
    std::unique_lock lock(mutex_);
    while (true) {
      arrived_.wait(lock, [&] { return !queue_.empty() && !card.stopping_; });
      Work work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!work.waits) ++card.running_;
      const bool runs = !card.stopping_;
      if (runs) work.run();
      if (!work.waits) --card.running_;
      work = {};
      lock.lock();
      if (runs) ++done_;
      progressed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable progressed_;
  std::deque<Work> queue_;
  std::uint64_t pushed_ = 0;
  std::atomic<std::uint64_t> done_{0};
};

struct SimulatedCard::Event {
  Stream* stream = nullptr;
  std::uint64_t position = 0;
};

void SimulatedCard::install() {
  runtime::Card::set_opener([](int ordinal) {
    if (ordinal >= count) throw ModelError("there is no cuda:" + std::to_string(ordinal));
    return std::unique_ptr<Device>(&get(ordinal));
  });
}

SimulatedCard& SimulatedCard::get(int ordinal) {
  static const auto cards = [] {
    std::array<SimulatedCard*, count> made{};
    for (int i = 0; i < count; ++i) made[i] = ::new SimulatedCard(i);
    return made;
  }();
  return *cards.at(ordinal);
}

SimulatedCard* SimulatedCard::current() noexcept { return current_card; }

Handle SimulatedCard::make_current() {
  return {this, [before = std::exchange(current_card, this), thread = std::this_thread::get_id()](void* card) {
            require(thread == std::this_thread::get_id() && current_card == card, "a context was popped out of turn");
            current_card = before;
          }};
}

device::MemoryReport SimulatedCard::memory() {
  attempt("memory");
  return {capacity_ - std::min<std::size_t>(capacity_, used(Memory::card)), capacity_};
}

Handle SimulatedCard::allocate(Memory memory, std::size_t bytes) {
  attempt_query("allocate");
  refuse_while_capturing();
  require(bytes > 0, "an allocation is empty");
  if (bytes > largest_allocation_ || (memory == Memory::card && used(memory) + bytes > capacity_) ||
      strikes(Trouble::refusal, "allocate")) {
    throw OutOfMemory("cuda:" + std::to_string(ordinal_) + " has no room for " + std::to_string(bytes) + " more bytes",
                      bytes);
  }
  constexpr std::align_val_t alignment{512};
  auto* start = static_cast<char*>(::operator new(bytes, alignment));
  // So that nothing gets by on zeros. Only the start, as the rest of a slab is seldom touched.
  std::memset(start, 0xCD, std::min<std::size_t>(bytes, 64 << 10));
  const std::scoped_lock lock(memory_mutex_);
  allocations_[start] = {bytes, memory};
  return {start, [this](char* done) {
            if (open_capture != nullptr) open_capture->spoiled = true;
            const std::scoped_lock freeing(memory_mutex_);
            allocations_.erase(done);
            ::operator delete(done, alignment);
          }};
}

Handle SimulatedCard::pin(void* start, std::size_t bytes) {
  if (faulted_ || strikes(Trouble::refusal, "pin")) return nullptr;
  require(!holds(Memory::pinned, start, 1), "memory is pinned twice");
  const std::scoped_lock lock(memory_mutex_);
  allocations_[static_cast<char*>(start)] = {bytes, Memory::pinned};
  return {start, [this](void* done) {
            const std::scoped_lock unpinning(memory_mutex_);
            allocations_.erase(static_cast<char*>(done));
          }};
}

Handle SimulatedCard::create_stream(int urgency) {
  const bool urgent = urgency > 0;
  attempt("create_stream");
  const std::scoped_lock lock(streams_mutex_);
  const auto spare = std::ranges::find(spare_streams_, urgent, &Stream::urgent);
  Stream* stream = spare != spare_streams_.end() ? *spare : streams_.emplace_back(new Stream(*this, urgent));
  std::erase(spare_streams_, stream);
  return {stream, [this](Stream* done) {
            const std::scoped_lock returning(streams_mutex_);
            spare_streams_.push_back(done);
          }};
}

Handle SimulatedCard::create_event() {
  attempt("create_event");
  return std::make_shared<Event>();
}

void SimulatedCard::record(void* event, void* stream) {
  attempt("record");
  if (is_capturing(stream)) refuse_while_capturing();
  *static_cast<Event*>(event) = {&stream_of(stream), stream_of(stream).position()};
}

bool SimulatedCard::has_reached(void* event) {
  attempt_query("has_reached");
  const auto [stream, position] = *static_cast<Event*>(event);
  return stream == nullptr || stream->has_passed(position);
}

bool SimulatedCard::is_idle(void* stream) {
  attempt("is_idle");
  return stream_of(stream).has_passed(stream_of(stream).position());
}

void SimulatedCard::drain(void* stream) {
  attempt_query("drain");
  refuse_while_capturing();
  stream_of(stream).await(stream_of(stream).position());
  check_health();
}

void SimulatedCard::order_after(void* stream, void* event) {
  attempt("order_after");
  const Event point = *static_cast<Event*>(event);
  require(point.stream != nullptr, "a stream waits for an event that was never recorded");
  require(!is_capturing(stream), "a graph waits for work outside it");
  submit({.run = [point] { point.stream->await(point.position); }, .waits = true}, stream);
}

void SimulatedCard::check_health() {
  if (faulted_) throw DeviceLost("an illegal memory access was encountered");
}

void SimulatedCard::attempt_query(const char* call) {
  if (strikes(Trouble::fault, call)) inject_fault();
  check_health();
}

void SimulatedCard::attempt(const char* call) {
  attempt_query(call);
  if (strikes(Trouble::refusal, call)) throw ModelError(call + std::string(" was refused"));
}

void SimulatedCard::transfer(void* to, const void* from, std::size_t bytes, void* stream) {
  attempt("transfer");
  const bool is_upload = holds(Memory::card, to, bytes);
  ++(is_upload ? uploads_ : downloads_);
  submit({[=, this] {
           require(holds(Memory::card, is_upload ? to : from, bytes), "a transfer has no end on this card");
           require(holds(Memory::pinned, is_upload ? from : to, bytes), "a transfer's end on the host is not pinned");
           std::memcpy(to, from, bytes);
         }},
         stream);
}

void SimulatedCard::copy(const device::StridedCopy& copy, void* stream) {
  attempt("copy");
  submit({[copy, this] {
           for (const auto& [origin, strides] : {std::pair<const char*, const std::int64_t*>{copy.to, copy.to_strides},
                                                 {copy.from, copy.from_strides}}) {
             auto bits = reinterpret_cast<std::uintptr_t>(origin);
             std::int64_t lowest = 0;
             std::int64_t highest = 0;
             for (int axis = 0; axis < copy.axes; ++axis) {
               bits |= strides[axis];
               (strides[axis] < 0 ? lowest : highest) += (copy.extents[axis] - 1) * strides[axis];
             }
             require(bits % copy.unit == 0, "a copy is misaligned");
             require_reachable(origin + lowest, highest - lowest + copy.unit);
           }
           copy_axis(copy, 0, copy.to, copy.from);
         }},
         stream);
}

void SimulatedCard::move_rows(const device::RowMove& move, std::uint32_t segments, std::size_t /*largest*/,
                              void* stream) {
  attempt("move_rows");
  require(segments > 0, "a kernel has an empty grid");
  submit({[=, this] { run_segments(move, segments); }}, stream);
}

void SimulatedCard::run_segments(const device::RowMove& move, std::uint32_t segments) const {
  require(holds(Memory::card, move.counters, 2 * sizeof(std::uint32_t)), "a lane's counters are not on this card");
  const std::uint32_t batches_ended = move.counters[0];
  const std::span table(move.tables + std::size_t{batches_ended % device::mailbox_slots} * move.slot_stride, segments);
  require(holds(Memory::pinned, table.data(), table.size_bytes()), "a table of segments is not pinned");
  for (device::Segment& segment : table) {
    if (segment.bytes == 0 || segment.count == 0) continue;
    require_reachable(segment.to, (segment.count - 1) * segment.to_pitch + segment.bytes);
    require_reachable(segment.from, (segment.count - 1) * segment.from_pitch + segment.bytes);
    for (std::uint64_t run = 0; run < segment.count; ++run) {
      const char* from = static_cast<const char*>(segment.from) + run * segment.from_pitch;
      std::memcpy(static_cast<char*>(segment.to) + run * segment.to_pitch, from, segment.bytes);
      if (!is_floating(segment.searched_as)) continue;
      const auto elements = static_cast<std::int64_t>(segment.bytes / size_of(segment.searched_as));
      segment.saw_nan |= holds_nan({from, segment.searched_as, {elements}});
    }
  }
  if (move.stamps != nullptr) {
    // A card's clock has an origin of its own.
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    move.stamps[batches_ended % device::mailbox_slots * 2 + (move.ended != nullptr ? 1 : 0)] = now.count();
  }
  if (move.ended == nullptr) return;
  move.counters[0] = batches_ended + 1;
  std::atomic_ref(*move.ended).store(batches_ended + 1, std::memory_order_release);
}

// The picture kernels' arithmetic is the host's own. Warps go a pixel at a time, as the kernel's do.
void SimulatedCard::run_kernel(const void* /*image*/, std::string_view name, device::Grid grid, const void* argument,
                               void* stream) {
  attempt("run_kernel");
  require(!std::ranges::contains(grid.blocks, 0U), "a kernel has an empty grid");
  if (name == "treadle_warp") {
    return submit({[launch = *static_cast<const vision::WarpLaunch*>(argument), this] {
                    for (const vision::Warp& warp : std::span(launch.warps, launch.count)) {
                      require_reachable(warp.source.data, 1);
                      require_reachable(launch.target.data, (warp.offset + 1) * launch.target.element_bytes);
                      for (int i = 0; i < launch.target.width * launch.target.height; ++i)
                        vision::warp_pixel(warp, launch.target, i % launch.target.width, i / launch.target.width);
                    }
                  }},
                  stream);
  }
  require(name == "treadle_find_boxes", "there is no such kernel");
  submit({[launch = *static_cast<const vision::SearchLaunch*>(argument), this] {
           const vision::Head& head = launch.search.head;
           require_reachable(head.levels[0].boxes.data, 1);
           const std::vector<float> results = vision::search_on_host(launch.search);
           const auto found = static_cast<int>(results.size()) / head.floats_per_result();
           require(holds(Memory::card, launch.scratch, (head.anchors() + found) * sizeof(vision::Candidate)),
                   "a search has too little room");
           require(holds(Memory::pinned, launch.results, results.size() * sizeof(float)), "results are not pinned");
           std::ranges::copy(results, launch.results);
           std::atomic_ref(*launch.count) = found;
         }},
         stream);
}

class SimulatedCard::Jpeg final : public device::JpegDecoder {
 public:
  explicit Jpeg(SimulatedCard& card) : card_(card) {}

  [[nodiscard]] unsigned engines() const noexcept override { return card_.jpeg_engines_; }

  bool decode(std::span<const device::JpegJob> jobs, void* stream) override {
    card_.attempt("decode");
    if (card_.refuses_jpegs_.exchange(false)) return false;
    const std::scoped_lock lock(card_.jpeg_mutex_);
    card_.jpeg_batches_.push_back(jobs.size());
    if (card_.jpeg_gate_) card_.stall(stream, std::exchange(card_.jpeg_gate_, nullptr));
    for (const device::JpegJob& job : jobs) card_.submit({[job, this] { run(job); }}, stream);
    return true;
  }

 private:
  void run(const device::JpegJob& job) const {
    try {
      const Tensor pixels =
          pictures::decode(vision::jpeg_codec.decode(job.file, vision::jpeg_codec.read_header(job.file).size));
      require(card_.holds(Memory::card, job.pixels, pixels.bytes()), "a JPEG's pixels do not fit on this card");
      std::memcpy(job.pixels, pixels.data(), pixels.bytes());
    } catch (const InvalidInput&) {
      require(false, "the JPEG hardware was given a damaged file, and shows the picture before");
    }
  }

  SimulatedCard& card_;
};

std::unique_ptr<device::JpegDecoder> SimulatedCard::open_jpeg_decoder() {
  if (jpeg_engines_ == 0) throw ModelError("the card has no JPEG hardware");
  return std::make_unique<Jpeg>(*this);
}

std::vector<std::size_t> SimulatedCard::jpeg_batches() {
  const std::scoped_lock lock(jpeg_mutex_);
  return jpeg_batches_;
}

void SimulatedCard::stall_jpeg(std::shared_ptr<Gate> gate) {
  const std::scoped_lock lock(jpeg_mutex_);
  jpeg_gate_ = std::move(gate);
}

Handle SimulatedCard::capture(void* stream, device::KernelOrder order, const std::function<void()>& enqueue) {
  attempt("capture");
  require(stream != nullptr, "the legacy stream is captured");
  require(open_capture == nullptr && !stream_of(stream).capturing.exchange(true), "a capture is begun inside another");
  ++captures_;
  if (order == device::KernelOrder::strict) ++strict_captures_;
  Capture capture{stream};
  {
    open_capture = &capture;
    const Handle end(nullptr, [&](void*) {
      open_capture = nullptr;
      stream_of(stream).capturing = false;
    });
    enqueue();
  }
  attempt("instantiate");
  if (capture.spoiled || (captures_to_spoil_ > 0 && captures_to_spoil_-- > 0)) {
    throw ModelError("operation failed due to a previous error during capture");
  }
  return std::make_shared<Graph>(std::move(capture.graph));
}

void SimulatedCard::launch(void* graph, void* stream) {
  attempt("launch");
  require(!is_capturing(stream), "a graph is launched on a stream that is being captured");
  stream_of(stream).push(*static_cast<Graph*>(graph));
}

void SimulatedCard::submit(Work work, void* stream) {
  check_health();
  if (!is_capturing(stream)) return stream_of(stream).push(std::span(&work, 1));
  require(open_capture != nullptr && open_capture->stream == stream, "another thread's work joins a capture");
  open_capture->graph.push_back(std::move(work));
}

bool SimulatedCard::is_capturing(void* stream) { return stream_of(stream).capturing; }

bool SimulatedCard::is_urgent(void* stream) { return stream_of(stream).urgent; }

bool SimulatedCard::holds(Memory memory, const void* start, std::size_t bytes) const {
  const std::shared_lock lock(memory_mutex_);
  const auto after = allocations_.upper_bound(static_cast<const char*>(start));
  if (after == allocations_.begin()) return false;
  const auto& [first, allocation] = *std::prev(after);
  return allocation.memory == memory && static_cast<const char*>(start) + bytes <= first + allocation.bytes;
}

std::size_t SimulatedCard::used(Memory memory) const {
  const std::shared_lock lock(memory_mutex_);
  std::size_t total = 0;
  for (const auto& [start, allocation] : allocations_) total += allocation.memory == memory ? allocation.bytes : 0;
  return total;
}

void SimulatedCard::stall(void* stream, const std::shared_ptr<Gate>& gate) {
  submit({.run = [gate] { gate->pass(); }, .waits = true}, stream);
}

void SimulatedCard::inject_fault() {
  stopping_ = true;
  while (running_ > 0) std::this_thread::yield();
  faulted_ = true;
  const std::scoped_lock lock(streams_mutex_);
  for (Stream* stream : streams_) stream->wake_waiters();
}

SimulatedCard::Stream& SimulatedCard::stream_of(void* handle) {
  // CU_STREAM_LEGACY, and CU_STREAM_PER_THREAD, which Treadle takes for that.
  if (reinterpret_cast<std::uintptr_t>(handle) <= 2) handle = nullptr;
  if (handle == nullptr) std::call_once(legacy_made_, [&] { legacy_stream_ = create_stream(0); });
  auto& stream = *static_cast<Stream*>(handle != nullptr ? handle : legacy_stream_.get());
  require(&stream.card == this, "a stream belongs to another card");
  return stream;
}

void SimulatedCard::require_reachable(const void* start, std::size_t bytes) const {
  require(holds(Memory::card, start, bytes) || holds(Memory::pinned, start, bytes),
          "a kernel touches memory that is neither pinned nor on this card");
}

}  // namespace treadle::standin
