#include "bare_engine.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "backend/onnxruntime/session.hpp"
#include "backend/tensorrt/engine.hpp"
#include "core/layout.hpp"
#include "runtime/card/card.hpp"
#include "runtime/loading/onnx_on_card.hpp"
#include "traffic.hpp"

namespace treadle::cli {
namespace {

class BareSession final : public BareEngine {
 public:
  explicit BareSession(const std::filesystem::path& onnx) : session_(backend::ort::open_session(onnx)) {}

  void call(const std::vector<Tensor>& request) override {
    const std::scoped_lock lock(mutex_);
    std::ignore = session_->run(runtime::views_of(request));
  }

  std::optional<double> rate(const std::vector<Tensor>& batch, int streams, double seconds) override {
    const std::vector<TensorView> inputs = runtime::views_of(batch);
    return closed_loop([&] { std::ignore = session_->run(inputs); }, streams, seconds).rate;
  }

 private:
  std::unique_ptr<backend::HostEngine> session_;
  std::mutex mutex_;
};

/// A context with its own stream and buffers, for one shape. One thread at a time, with the card current.
class BareStream {
 public:
  BareStream(runtime::Card& card, backend::CardEngine& engine, const std::vector<Tensor>& request)
      : card_(card),
        device_(card.device()),
        stream_(device_.create_stream(0)),
        executor_(engine.make_executor()),
        context_(executor_->make_context({.specialised = true, .for_graphs = true})),
        inputs_(runtime::views_of(request)) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (engine.facts().signature.is_shape_tensor(i)) continue;
      const std::size_t bytes = aligned(inputs_[i].bytes());
      const Upload& upload = uploads_.emplace_back(
          Upload{i, card.allocate(device::Memory::pinned, bytes), card.allocate(device::Memory::card, bytes)});
      inputs_[i].data = upload.on_card.get();
      inputs_[i].place = {.card = device_.ordinal()};
    }
    call(request);
  }

  void call(const std::vector<Tensor>& request) {
    for (const auto& [input, pinned, on_card] : uploads_) {
      std::memcpy(pinned.get(), request[input].data(), request[input].bytes());
      device_.transfer(on_card.get(), pinned.get(), request[input].bytes(), stream_.get());
    }
    std::vector<device::Handle> results;
    for (const TensorView& output : context_->enqueue(inputs_, stream_.get(), false)) {
      if (!output.place.on_card() || output.size() == 0) continue;
      results.push_back(card_.allocate(device::Memory::pinned, output.bytes()));
      device_.transfer(results.back().get(), output.data, output.bytes(), stream_.get());
    }
    synchronise();
  }

  /// Throws ModelError where the model cannot be captured.
  void capture() {
    graph_ = device_.capture(stream_.get(), device::KernelOrder::as_launched,
                             [&] { std::ignore = context_->enqueue(inputs_, stream_.get(), true); });
  }
  void replay() { device_.launch(graph_.get(), stream_.get()); }

  /// Spins, as cudaStreamSynchronize does by default.
  void synchronise() {
    while (!device_.is_idle(stream_.get())) os::relax();
  }

 private:
  struct Upload {
    std::size_t input;
    device::Handle pinned;
    device::Handle on_card;
  };

  runtime::Card& card_;
  device::Device& device_;
  device::Handle stream_;
  std::unique_ptr<backend::Executor> executor_;
  std::unique_ptr<backend::Context> context_;
  std::vector<TensorView> inputs_;
  std::vector<Upload> uploads_;
  device::Handle graph_;
};

class BarePlan final : public BareEngine {
 public:
  BarePlan(const backend::ModelFile& plan, const LoadOptions& options)
      : card_(runtime::Card::get(runtime::Placement(options).cards.front())),
        current_(card_.device().make_current()),
        budget_(card_.device(), options.memory_limit),
        engine_(backend::trt::load_plan(backend::trt::find_library(), plan, options, budget_)) {}

  void call(const std::vector<Tensor>& request) override {
    const std::scoped_lock lock(mutex_);
    const device::Handle current = card_.device().make_current();
    if (!locked_) locked_.emplace(card_, *engine_, request);
    locked_->call(request);
  }

  std::optional<double> rate(const std::vector<Tensor>& batch, int streams, double seconds) override {
    if (streams == 1) streams_.clear();
    try {
      while (std::ssize(streams_) < streams) streams_.emplace_back(card_, *engine_, batch).capture();
    } catch (const ModelError&) {
      return std::nullopt;
    } catch (const OutOfMemory&) {
      return std::nullopt;
    }
    std::ignore = seconds_a_round(1);
    return streams / seconds_a_round(static_cast<int>(std::max(3.0, seconds / seconds_a_round(3))));
  }

 private:
  double seconds_a_round(int rounds) {
    const Time start = Clock::now();
    for (int round = 0; round < rounds; ++round) std::ranges::for_each(streams_, &BareStream::replay);
    std::ranges::for_each(streams_, &BareStream::synchronise);
    return to_seconds(Clock::now() - start) / rounds;
  }

  runtime::Card& card_;
  /// For the thread that makes and destroys this.
  device::Handle current_;
  device::Budget budget_;
  std::unique_ptr<backend::CardEngine> engine_;
  std::mutex mutex_;
  std::optional<BareStream> locked_;
  std::deque<BareStream> streams_;
};

}  // namespace

std::unique_ptr<BareEngine> bare_engine_on_host(const std::filesystem::path& onnx) {
  return std::make_unique<BareSession>(onnx);
}

std::unique_ptr<BareEngine> bare_engine_on_card(const std::filesystem::path& path, const LoadOptions& options) {
  backend::ModelFile file = backend::ModelFile::read(path);
  if (file.format == backend::ModelFile::Format::onnx) file = runtime::build_plan(path, options);
  return std::make_unique<BarePlan>(file, options);
}

}  // namespace treadle::cli
