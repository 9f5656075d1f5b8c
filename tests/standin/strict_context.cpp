#include "strict_context.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>
#include <set>
#include <thread>

#include "breach.hpp"
#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "os/process.hpp"
#include "sabotage.hpp"
#include "treadle/errors.hpp"

namespace treadle::standin {
namespace {

using device::Handle;
using device::Memory;
using Bytes = std::span<char>;

bool overlap(Bytes a, Bytes b) { return a.data() < b.data() + b.size() && b.data() < a.data() + a.size(); }

bool within(const Shape& shape, const ShapeRange& range) {
  return std::ranges::equal(range.min, shape, std::less_equal()) &&
         std::ranges::equal(shape, range.max, std::less_equal());
}

/// What a context's work knows of it, which a graph may hold for longer than it lives. Safe from any thread.
struct Life {
  std::atomic<bool> alive{true};
  /// Counts changes of shape and profile.
  std::atomic<int> version{0};
  std::atomic<int> in_flight{0};
};

/// One enqueue, with all that it froze. Constant once made, but for `last_answer`, which is its stream's.
struct Run {
  std::shared_ptr<LoadedToy> loaded;
  std::shared_ptr<Life> life;
  int version = 0;
  std::vector<TensorView> inputs;
  Tensor shape_values;
  std::vector<Bytes> outputs;
  Bytes arena;
  /// All that it touches on the card, the arena included.
  std::vector<Bytes> buffers;
  bool captured = false;
  bool specialised = false;
  std::vector<Tensor> last_answer;
  std::string failure;

  void require_live_buffers() const {
    for (const Bytes buffer : buffers) {
      require(loaded->card.holds(Memory::card, buffer.data(), buffer.size()),
              "a buffer is short, freed or not on the engine's card");
    }
  }

  void execute() {
    require_live_buffers();
    const Toy& toy = loaded->toy;
    if (toy.setting("forgets") != 0 && life->version != version) return;
    // Shows up anything else that is kept there.
    std::memset(arena.data(), 0xAB, std::min<std::size_t>(arena.size(), 1024));
    try {
      if (!captured || toy.setting("stale") == 0 || last_answer.empty()) last_answer = toy(inputs);
    } catch (const ModelError& error) {
      failure = error.what();
      return;
    }
    if (const std::int64_t from = toy.setting("drifts"); specialised && from != 0 && inputs[0].size() >= from)
      last_answer.front().values<float>().front() += 100;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].empty()) std::memcpy(outputs[i].data(), last_answer[i].data(), last_answer[i].bytes());
    }
    ++loaded->probe.runs;
    loaded->probe.cards |= std::uint64_t{1} << loaded->card.ordinal() % 64;
  }
};

/// The runs that are on a stream and have not ended. Safe from any thread.
class Flights {
 public:
  void begin(const std::shared_ptr<Run>& run, void* stream) {
    require(run->life->alive, "a graph is replayed after its context was destroyed");
    require(run->loaded->is_rtx || run->life->version == run->version,
            "a graph is replayed after its context changed shape");
    if (run->loaded->card.is_urgent(stream)) ++run->loaded->probe.urgent_runs;
    const std::scoped_lock lock(mutex_);
    for (const auto& [other, other_stream] : flights_) {
      if (other_stream == stream || other->loaded->card.has_faulted()) continue;
      require(other->life != run->life, "a context is in flight on two streams");
      for (const Bytes buffer : run->buffers) {
        require(!overlap(buffer, other->arena), "an arena is shared by runs that overlap");
        for (const Bytes output : other->outputs)
          require(!overlap(buffer, output), "runs that overlap share an output");
      }
    }
    flights_.emplace_back(run, stream);
    ++run->life->in_flight;
  }

  void end(const std::shared_ptr<Run>& run) {
    const std::scoped_lock lock(mutex_);
    flights_.erase(std::ranges::find(flights_, run, &Flight::first));
    --run->life->in_flight;
  }

 private:
  using Flight = std::pair<std::shared_ptr<Run>, void*>;
  std::mutex mutex_;
  std::list<Flight> flights_;
};

/// One thread at a time, which it checks.
class StrictContext final : public backend::trt::Context {
 public:
  StrictContext(std::shared_ptr<LoadedToy> loaded, bool specialised)
      : loaded_(std::move(loaded)), toy_(loaded_->toy), is_specialised_(specialised) {
    if (const std::int64_t bytes = toy_.setting("context")) own_memory_ = loaded_->card.allocate(Memory::card, bytes);
    ++loaded_->contexts;
    ++loaded_->probe.contexts_made;
    ++loaded_->probe.live_contexts;
    for (const TensorSpec& input : toy_.inputs) shapes_[input.name] = input.shape;
  }

  ~StrictContext() override {
    const Handle call = enter();
    require_idle("a context is destroyed while in flight");
    life_->alive = false;
    --loaded_->contexts;
    --loaded_->probe.live_contexts;
  }

  void attach_profiler() override { is_profiled_ = true; }

  void set_profile(int profile, void* stream) override {
    const Handle call = enter();
    attempt_tensorrt("set_profile");
    require(stream != nullptr, "a profile is chosen on the default stream");
    require(life_->version == 0, "a context that was given shapes switches its profile");
    require(profile >= 0 && profile < std::ssize(toy_.profiles), "there is no such profile");
    profile_ = profile;
  }

  void set_input_shape(const std::string& name, const Shape& shape) override {
    const Handle call = enter();
    attempt_tensorrt("set_input_shape");
    require(within(shape, loaded_->range(name, profile_)), "a shape is outside the profile");
    if (std::exchange(shapes_.at(name), shape) != shape) reshaped();
  }

  void set_tensor_address(const std::string& name, void* address) override {
    const Handle call = enter();
    attempt_tensorrt("set_tensor_address");
    require(address != nullptr, "a tensor's address is null");
    require(name == toy_.shape_tensor || reinterpret_cast<std::uintptr_t>(address) % 256 == 0,
            "a tensor's address is misaligned");
    addresses_[name] = static_cast<char*>(address);
    if (name == toy_.shape_tensor && shapes_.contains(name)) reshaped();
  }

  void infer_shapes() override {
    const Handle call = enter();
    attempt_tensorrt("infer_shapes");
    inferred();
  }

  Shape tensor_shape(const std::string& name) override {
    const Handle call = enter();
    attempt_tensorrt("tensor_shape");
    const auto output = std::ranges::find(toy_.outputs, name, &TensorSpec::name);
    require(output != toy_.outputs.end(), "there is no such output");
    return toy_.most_found_bytes != 0 ? output->shape : inferred()[output - toy_.outputs.begin()].shape();
  }

  std::size_t max_output_size(const std::string& /*name*/) override {
    const Handle call = enter();
    attempt_tensorrt("max_output_size");
    return toy_.most_found_bytes;
  }

  void set_output_buffer(const std::string& name, void* address, std::size_t bytes) override {
    require(reinterpret_cast<std::uintptr_t>(address) % 512 == 0, "an allocator's output is misaligned");
    set_tensor_address(name, address);
    found_room_ = bytes;
  }

  Shape reported_shape(const std::string& /*name*/) override {
    const Handle call = enter();
    attempt_tensorrt("reported_shape");
    require(found_shape_.has_value(), "a reported shape is read before any run");
    return *found_shape_;
  }

  std::size_t update_device_memory_size() override {
    const Handle call = enter();
    if (strikes(Trouble::refusal, "update_device_memory_size")) return 0;
    inferred();
    return loaded_->arena_bytes(shapes_.at(toy_.inputs.front().name));
  }

  void set_device_memory(void* address, std::size_t bytes) override {
    const Handle call = enter();
    attempt_tensorrt("set_device_memory");
    require(reinterpret_cast<std::uintptr_t>(address) % 512 == 0, "an arena is misaligned");
    arena_ = {static_cast<char*>(address), bytes};
  }

  void set_aux_streams(std::vector<void*> streams) override { aux_streams_ = {streams.begin(), streams.end()}; }

  void enqueue(void* stream) override {
    const Handle call = enter();
    attempt_tensorrt("enqueue");
    SimulatedCard& card = loaded_->card;
    require(stream != nullptr, "a run is put on the default stream");
    aux_streams_.erase(stream);
    aux_streams_.erase(nullptr);
    require(std::ssize(std::exchange(aux_streams_, {})) == loaded_->toy.setting("aux"),
            "a run is not given auxiliary streams of its own");
    ++loaded_->probe.enqueues;
    if (is_profiled_) ++loaded_->probe.profiled_enqueues;
    if (loaded_->is_rtx && compiled_.insert(shapes_).second) {
      require(++loaded_->compiling == 1, "two contexts compile into one cache of kernels at once");
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      --loaded_->compiling;
    }
    const std::shared_ptr<Run> run = freeze();
    run->specialised = is_specialised_;
    run->captured = card.is_capturing(stream);
    require(!run->captured || !is_profiled_, "a profiler's events are captured");
    require(!run->captured || has_run_, "a capture is not preceded by a plain run of its shape");
    try {
      if (toy_.synchronises) card.drain(stream);
      card.submit({.run = [run] { run->loaded->probe.runs_gate.pass(); },
                   .submitted = [run](void* on) { os::per_process<Flights>().begin(run, on); },
                   .waits = true},
                  stream);
      card.submit({[run] {
                    run->execute();
                    os::per_process<Flights>().end(run);
                  }},
                  stream);
      has_run_ = true;
      attempt_tensorrt("the last kernel of enqueue");
      if (!toy_.synchronises) return;
      card.drain(stream);
    } catch (const Error& error) {
      // TensorRT reports a fault as it does any other failure.
      backend::trt::throw_refusal("running the engine", error.what());
    }
    if (!run->failure.empty()) backend::trt::throw_refusal("running the engine", run->failure);
    found_shape_ = run->last_answer.front().shape();
  }

 private:
  [[nodiscard]] Handle enter() {
    loaded_->require_current();
    require(!in_use_.exchange(true, std::memory_order_relaxed), "a context is used by two threads at once");
    return {nullptr, [this](void*) { in_use_.store(false, std::memory_order_relaxed); }};
  }

  void require_idle(std::string_view otherwise) const {
    require(life_->in_flight == 0 || loaded_->card.has_faulted(), otherwise);
  }

  void reshaped() {
    require_idle("a context changes shape while in flight");
    ++life_->version;
    has_run_ = false;
    on_zeros_.clear();
  }

  [[nodiscard]] char* address_of(const std::string& name) const {
    require(addresses_.contains(name), "a tensor has no address");
    return addresses_.at(name);
  }

  [[nodiscard]] Tensor read_shape_tensor(const TensorSpec& input) const {
    require(!loaded_->card.holds(Memory::card, address_of(input.name), 1), "a shape tensor is on the card");
    Tensor copy = Tensor::copy_of({address_of(input.name), input.dtype, input.shape});
    const std::vector<double> values = to_doubles(copy);
    require(within({values.begin(), values.end()}, loaded_->range(input.name, profile_)),
            "a shape tensor's value is outside the profile");
    return copy;
  }

  // The answer to zeros, which has the outputs' shapes.
  const std::vector<Tensor>& inferred() {
    if (!on_zeros_.empty()) return on_zeros_;
    std::vector<Tensor> zeros;
    for (const TensorSpec& input : toy_.inputs) {
      const Shape& shape = shapes_.at(input.name);
      require(!std::ranges::contains(shape, -1), "an input's shape is not set");
      zeros.push_back(input.name == toy_.shape_tensor ? read_shape_tensor(input) : filled(0, input.dtype, shape));
    }
    return on_zeros_ = toy_({zeros.begin(), zeros.end()});
  }

  [[nodiscard]] std::shared_ptr<Run> freeze() {
    const auto run = std::make_shared<Run>(loaded_, life_, life_->version.load());
    const std::vector<Tensor>& on_zeros = inferred();
    for (const TensorSpec& input : toy_.inputs) {
      if (input.name == toy_.shape_tensor) {
        run->inputs.push_back(run->shape_values = read_shape_tensor(input));
        continue;
      }
      run->inputs.push_back({address_of(input.name), input.dtype, shapes_.at(input.name)});
      run->buffers.emplace_back(address_of(input.name), run->inputs.back().bytes());
    }
    for (std::size_t i = 0; i < on_zeros.size(); ++i) {
      const std::string& name = toy_.outputs[i].name;
      const Bytes output(address_of(name), std::max(on_zeros[i].bytes(), toy_.most_found_bytes));
      if (name == toy_.shape_tensor) {
        // TensorRT writes these during the call, so a graph leaves them alone.
        require(!loaded_->card.holds(Memory::card, output.data(), 1), "a shape tensor is on the card");
        std::memcpy(output.data(), on_zeros[i].data(), output.size());
        run->outputs.emplace_back();
        continue;
      }
      run->outputs.push_back(output);
      if (i == 0 && toy_.setting("alias") != 0) {
        require(output.data() == run->buffers.front().data(), "an output does not alias its input");
      } else {
        run->buffers.push_back(output);
      }
    }
    require(found_room_ >= toy_.most_found_bytes, "an output whose size depends on the data has too little room");
    require(arena_.size() >= loaded_->arena_bytes(run->inputs.front().shape), "an arena is too small");
    run->buffers.push_back(run->arena = arena_);
    run->require_live_buffers();
    for (std::size_t i = 0; i < run->buffers.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) require(!overlap(run->buffers[i], run->buffers[j]), "two buffers overlap");
    }
    return run;
  }

  std::shared_ptr<LoadedToy> loaded_;
  std::set<void*> aux_streams_;
  const Toy& toy_;
  bool is_specialised_;
  Handle own_memory_;
  std::shared_ptr<Life> life_ = std::make_shared<Life>();
  std::atomic<bool> in_use_{false};
  int profile_ = 0;
  std::map<std::string, Shape> shapes_;
  std::set<std::map<std::string, Shape>> compiled_;
  std::map<std::string, char*> addresses_;
  Bytes arena_;
  std::vector<Tensor> on_zeros_;
  /// With the present shapes.
  bool is_profiled_ = false;
  bool has_run_ = false;
  std::size_t found_room_ = 0;
  std::optional<Shape> found_shape_;
};

}  // namespace

void attempt_tensorrt(const char* call) {
  if (strikes(Trouble::refusal, call)) backend::trt::throw_refusal(call, "it was refused");
}

void LoadedToy::require_current() const {
  require(SimulatedCard::current() == &card, "the engine's card is not current");
}

std::size_t LoadedToy::arena_bytes(const Shape& shape) const {
  return toy.setting("arena", 64) * shape.front() + volume(shape);
}

const ShapeRange& LoadedToy::range(const std::string& input, int profile) const {
  require(profile >= 0 && profile < std::ssize(toy.profiles), "there is no such profile");
  require(toy.profiles[profile].contains(input), "there is no such input");
  return toy.profiles[profile].at(input);
}

std::unique_ptr<backend::trt::Context> make_strict_context(std::shared_ptr<LoadedToy> loaded, bool specialised) {
  return std::make_unique<StrictContext>(std::move(loaded), specialised);
}

}  // namespace treadle::standin
