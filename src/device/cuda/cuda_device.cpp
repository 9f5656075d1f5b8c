#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "device/cuda/driver.hpp"
#include "device/cuda/nvjpeg.hpp"
#include "device/device.hpp"
#include "os/brief_mutex.hpp"
#include "treadle/errors.hpp"

// kernels.cu, compiled and embedded by the build.
extern "C" const unsigned long long treadle_kernels[];  // NOLINT(modernize-avoid-c-arrays)

namespace treadle::device {
namespace {

constexpr unsigned threads_per_block = 256;

// cudaStreamPerThread names another stream on each thread, and a caller's stream is used on ours too. The legacy stream
// is ordered against all of those.
CUstream on_any_thread(void* stream) {
  return stream == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : static_cast<CUstream>(stream);
}

/// Makes a context current for a scope, on the thread that made it.
class CurrentContext {
 public:
  CurrentContext(const Driver& driver, CUcontext context) noexcept : driver_(driver) {
    CUcontext current = nullptr;
    driver.cuCtxGetCurrent(&current);
    pushed_ = current != context && driver.cuCtxPushCurrent(context) == CUDA_SUCCESS;
    // Otherwise a capture of the user's in global mode, PyTorch's default, would forbid our calls and be spoiled.
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    driver_.cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver_.cuCtxPopCurrent(&popped);
  }

 private:
  const Driver& driver_;
  bool pushed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
};

/// Keeps streams or events for reuse. Streams are never destroyed, as PyTorch keeps memory under their handles.
/// Safe from any thread.
class Spares {
 public:
  template <class Create>
  Handle take(const Create& create) {
    void* handle = nullptr;
    {
      const std::scoped_lock lock(mutex_);
      if (!handles_.empty()) {
        handle = handles_.back();
        handles_.pop_back();
      }
    }
    return {handle != nullptr ? handle : create(), [this](void* done) {
              const std::scoped_lock lock(mutex_);
              handles_.push_back(done);
            }};
  }

 private:
  os::BriefMutex mutex_;
  std::vector<void*> handles_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Driver& driver, int ordinal) : driver_(driver), ordinal_(ordinal) {
    driver.check(driver.cuDeviceGet(&device_, ordinal), "finding the card");
    // Never released: the last release would reset the context under every other library in the process.
    driver.check(driver.cuDevicePrimaryCtxRetain(&context_, device_), "starting CUDA");
    CUmodule module = nullptr;
    call("loading Treadle's kernels", driver.cuModuleLoadData, &module, treadle_kernels);
    call("finding a kernel", driver.cuModuleGetFunction, &move_rows_, module, "treadle_move_rows");
    call("finding a kernel", driver.cuModuleGetFunction, &copy_strided_, module, "treadle_copy_strided");
    call("finding a kernel", driver.cuModuleGetFunction, &fetch_table_, module, "treadle_fetch_table");
    probe_stream_ = new_stream(0);
  }

  [[nodiscard]] int ordinal() const noexcept override { return ordinal_; }

  [[nodiscard]] std::string name() const override {
    std::array<char, 256> name{};
    int major = 0;
    int minor = 0;
    call("naming the card", driver_.cuDeviceGetName, name.data(), static_cast<int>(name.size()), device_);
    call("naming the card", driver_.cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
         device_);
    call("naming the card", driver_.cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
         device_);
    return fmt::format("{}, sm_{}{}", name.data(), major, minor);
  }

  Handle make_current() override { return std::make_shared<CurrentContext>(driver_, context_); }

  MemoryReport memory() override {
    MemoryReport report{};
    call("reading the card's free memory", driver_.cuMemGetInfo, &report.free, &report.total);
    return report;
  }

  Handle allocate(Memory memory, std::size_t bytes) override {
    try {
      if (memory == Memory::pinned) {
        void* host = nullptr;
        call("pinning memory", driver_.cuMemHostAlloc, &host, bytes,
             CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        return {host, [this](void* done) { unchecked(driver_.cuMemFreeHost, done); }};
      }
      CUdeviceptr address = 0;
      call("allocating", driver_.cuMemAlloc, &address, bytes);
      return {reinterpret_cast<void*>(address), [this, address](void*) { unchecked(driver_.cuMemFree, address); }};
    } catch (const OutOfMemory&) {
      const std::string where = memory == Memory::pinned ? "pinned host memory" : fmt::format("cuda:{}", ordinal_);
      throw OutOfMemory(fmt::format("{} has no room for {} more bytes", where, bytes), bytes);
    }
  }

  Handle pin(void* start, std::size_t bytes) override {
    const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    if (unchecked(driver_.cuMemHostRegister, start, bytes, flags) != CUDA_SUCCESS) return nullptr;
    Handle pinned(start, [this](void* done) { unchecked(driver_.cuMemHostUnregister, done); });
    // Our kernels use the host's address, which some systems do not map on the card.
    CUdeviceptr address = 0;
    unchecked(driver_.cuMemHostGetDevicePointer, &address, start, 0);
    return reinterpret_cast<void*>(address) == start ? pinned : nullptr;
  }

  // The driver clamps a priority to the card's range, in which lower is sooner.
  Handle create_stream(int urgency) override {
    return streams_.at(urgency).take([&] { return new_stream(-urgency); });
  }

  Handle create_event() override {
    return events_.take([&] { return new_event(0); });
  }

  void record(void* event, void* stream) override {
    call("recording an event", driver_.cuEventRecord, static_cast<CUevent>(event), on_any_thread(stream));
  }

  bool has_reached(void* event) override {
    return is_done(unchecked(driver_.cuEventQuery, static_cast<CUevent>(event)));
  }

  bool is_idle(void* stream) override {
    return is_done(unchecked(driver_.cuStreamQuery, static_cast<CUstream>(stream)));
  }

  void drain(void* stream) override {
    // Only here, as an event that can be slept on costs an interrupt.
    Handle event;
    try {
      event = sleeping_events_.take([&] { return new_event(CU_EVENT_BLOCKING_SYNC); });
      record(event.get(), stream);
    } catch (const Error&) {
      // Callers reuse memory after this, whatever it throws. This wait needs no resources, but may spin.
      return call("work on the card", driver_.cuStreamSynchronize, on_any_thread(stream));
    }
    call("work on the card", driver_.cuEventSynchronize, static_cast<CUevent>(event.get()));
  }

  void order_after(void* stream, void* event) override {
    call("ordering streams", driver_.cuStreamWaitEvent, on_any_thread(stream), static_cast<CUevent>(event), 0);
  }

  void check_health() override { std::ignore = is_idle(probe_stream_); }

  void transfer(void* to, const void* from, std::size_t bytes, void* stream) override {
    call("copying", driver_.cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
         bytes, on_any_thread(stream));
  }

  void copy(const StridedCopy& copy, void* stream) override {
    const std::int64_t blocks = std::min<std::int64_t>(1024, copy.units / threads_per_block / 4 + 1);
    launch_kernel(copy_strided_, static_cast<unsigned>(blocks), 1, stream, copy);
  }

  void move_rows(const RowMove& move, std::uint32_t segments, std::size_t largest, void* stream) override {
    // Few blocks, so that a copy waiting on the bus leaves the card to other lanes.
    constexpr std::size_t bytes_per_block = 32 << 10;
    const std::size_t most_shares = std::clamp<std::size_t>(1024 / segments, 4, 128);
    const std::size_t shares = std::min(largest / bytes_per_block + 1, most_shares);
    if (segments * shares > 1) launch_kernel(fetch_table_, 1, 1, stream, move, segments);
    launch_kernel(move_rows_, segments, static_cast<unsigned>(shares), stream, move);
  }

  void run_kernel(const void* image, std::string_view name, Grid grid, const void* argument, void* stream) override {
    auto* address = const_cast<void*>(argument);
    call("launching a kernel", driver_.cuLaunchKernel, kernel_named(image, name), grid.blocks[0], grid.blocks[1],
         grid.blocks[2], grid.threads[0], grid.threads[1], 1, 0, on_any_thread(stream), &address, nullptr);
  }

  std::unique_ptr<JpegDecoder> open_jpeg_decoder() override { return open_nvjpeg(*this); }

  Handle capture(void* stream, KernelOrder order, const std::function<void()>& enqueue) override {
    const CurrentContext current(driver_, context_);
    auto* const captured = static_cast<CUstream>(stream);
    call("starting a capture", driver_.cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    CUgraph graph = nullptr;
    const Handle owner(nullptr, [&](void*) {
      if (graph != nullptr) driver_.cuGraphDestroy(graph);
    });
    try {
      enqueue();
    } catch (...) {
      driver_.cuStreamEndCapture(captured, &graph);  // Even an interrupt must leave the stream usable.
      throw;
    }
    driver_.check(driver_.cuStreamEndCapture(captured, &graph), "capturing a graph");
    if (order == KernelOrder::strict) make_edges_ordinary(graph);
    CUgraphExec runnable = nullptr;
    call("instantiating a graph", driver_.cuGraphInstantiateWithFlags, &runnable, graph, 0);
    return {runnable, [this](CUgraphExec done) { unchecked(driver_.cuGraphExecDestroy, done); }};
  }

  void launch(void* graph, void* stream) override {
    call("launching a graph", driver_.cuGraphLaunch, static_cast<CUgraphExec>(graph), on_any_thread(stream));
  }

 private:
  template <class Function, class... Arguments>
  CUresult unchecked(Function function, Arguments... arguments) const noexcept {
    const CurrentContext current(driver_, context_);
    return function(arguments...);
  }

  template <class Function, class... Arguments>
  void call(const char* what, Function function, Arguments... arguments) const {
    driver_.check(unchecked(function, arguments...), what);
  }

  void make_edges_ordinary(CUgraph graph) const {
    if (driver_.get_edges == nullptr) return;
    std::size_t count = 0;
    call("reading a graph", driver_.get_edges, graph, nullptr, nullptr, nullptr, &count);
    if (count == 0) return;
    std::vector<CUgraphNode> from(count);
    std::vector<CUgraphNode> to(count);
    std::vector<Driver::EdgeKind> kinds(count);
    call("reading a graph", driver_.get_edges, graph, from.data(), to.data(), kinds.data(), &count);
    for (std::size_t i = 0; i < count; ++i) {
      if (kinds[i] == Driver::ordinary_edge) continue;
      call("changing a graph", driver_.remove_edges, graph, &from[i], &to[i], &kinds[i], 1);
      call("changing a graph", driver_.add_edges, graph, &from[i], &to[i], nullptr, 1);
    }
  }

  [[nodiscard]] CUfunction kernel_named(const void* image, std::string_view name) {
    const std::scoped_lock lock(kernels_mutex_);
    CUmodule& module = modules_[image];
    CUfunction& kernel = kernels_[name];
    if (module == nullptr) call("loading Treadle's kernels", driver_.cuModuleLoadData, &module, image);
    if (kernel == nullptr)
      call("finding a kernel", driver_.cuModuleGetFunction, &kernel, module, std::string(name).c_str());
    return kernel;
  }

  [[nodiscard]] bool is_done(CUresult query) const {
    if (query == CUDA_ERROR_NOT_READY) return false;
    driver_.check(query, "work on the card");
    return true;
  }

  [[nodiscard]] CUstream new_stream(int priority) const {
    CUstream stream = nullptr;
    call("creating a stream", driver_.cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority);
    return stream;
  }

  [[nodiscard]] void* new_event(unsigned flags) const {
    CUevent event = nullptr;
    call("creating an event", driver_.cuEventCreate, &event, CU_EVENT_DISABLE_TIMING | flags);
    return event;
  }

  template <class... Arguments>
  void launch_kernel(CUfunction kernel, unsigned x, unsigned y, void* stream, Arguments... arguments) const {
    std::array addresses{static_cast<void*>(&arguments)...};
    call("launching a copy", driver_.cuLaunchKernel, kernel, x, y, 1, threads_per_block, 1, 1, 0, on_any_thread(stream),
         addresses.data(), nullptr);
  }

  const Driver& driver_;
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;

  CUfunction fetch_table_ = nullptr;
  CUfunction move_rows_ = nullptr;
  CUfunction copy_strided_ = nullptr;
  std::mutex kernels_mutex_;
  std::map<const void*, CUmodule> modules_;
  std::map<std::string_view, CUfunction> kernels_;
  CUstream probe_stream_ = nullptr;
  std::array<Spares, most_urgency + 1> streams_;
  Spares events_;
  Spares sleeping_events_;
};

}  // namespace

std::unique_ptr<Device> open_cuda(int ordinal) {
  const Driver& driver = Driver::get();
  const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_NOT_INITIALIZED) {
    throw DeviceLost(
        "CUDA was started before this process was forked, and does not survive a fork; load models only after the "
        "fork, or start workers with spawn");
  }
  driver.check(started, "starting CUDA");
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "counting cards");
  if (ordinal >= count)
    throw ModelError(fmt::format("there is no cuda:{}: this process sees {} card(s)", ordinal, count));
  return std::make_unique<CudaDevice>(driver, ordinal);
}

}  // namespace treadle::device
