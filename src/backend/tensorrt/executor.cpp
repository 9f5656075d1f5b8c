#include "backend/tensorrt/executor.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::backend::trt {
namespace {

bool depends_on_data(const Shape& shape) { return std::ranges::contains(shape, -1); }

// An output allocator must align as a whole allocation does, which is to 512 bytes.
std::size_t room_for(std::size_t bytes) { return 2 * aligned((bytes + 1) / 2); }

std::shared_ptr<trt::Context> create_context(const LoadedPlan& plan, Purpose purpose) {
  const auto create = [&]() -> device::Handle { return plan.engine->create_context(purpose.specialised); };
  return std::static_pointer_cast<trt::Context>(plan.context_footprint->make(plan.budget, create));
}

/// A TensorRT context fixed to one profile, and what it was last told, so that it is told only of changes.
/// One thread at a time.
class ProfileContext {
 public:
  ProfileContext(const LoadedPlan& plan, int profile, Purpose purpose, void* stream)
      : plan_(plan), profile_(profile), context_(create_context(plan, purpose)) {
    // TensorRT has no setting for the order, but a profiler's events lie between its kernels.
    if (plan.kernel_order == device::KernelOrder::strict && !purpose.for_graphs) context_->attach_profiler();
    if (profile != 0) context_->set_profile(profile, stream);
  }

  /// Returns the memory that the outputs and activations need.
  std::size_t set_inputs(std::span<const TensorView> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!plan_.inputs[i].on_host) bind(plan_.inputs[i].name, inputs[i].data);
    }
    if (!is_set_for(inputs)) reshape(inputs);
    return output_offsets_.back();
  }

  /// The arena comes first, as it needs the alignment of a whole allocation: 512 bytes.
  void set_memory(std::byte* memory) {
    const std::pair arena{memory, activation_bytes_};
    if (arena != arena_) context_->set_device_memory(arena.first, arena.second);
    arena_ = arena;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const TensorInfo& tensor = plan_.outputs[i];
      TensorView& output = outputs_[i];
      if (!tensor.on_host) output.data = memory + output_offsets_[i];
      if (!tensor.aliased_input.empty()) output.data = addresses_.at(tensor.aliased_input);
      if (depends_on_data(output.shape)) {
        context_->set_output_buffer(tensor.name, memory + output_offsets_[i],
                                    output_offsets_[i + 1] - output_offsets_[i]);
      } else {
        bind(tensor.name, output.data);
      }
    }
  }

  std::vector<TensorView> enqueue(void* stream, const std::vector<void*>& aux_streams, bool capturing) {
    const auto is_open = [](const TensorView& output) { return depends_on_data(output.shape); };
    if (capturing && std::ranges::any_of(outputs_, is_open)) throw ModelError("an output's size depends on the data");
    if (!aux_streams.empty()) context_->set_aux_streams(aux_streams);
    context_->enqueue(stream);
    std::vector<TensorView> outputs = outputs_;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_open(outputs[i])) outputs[i].shape = context_->reported_shape(plan_.outputs[i].name);
    }
    return outputs;
  }

 private:
  [[nodiscard]] bool is_set_for(std::span<const TensorView> inputs) const {
    if (output_offsets_.empty()) return false;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].shape != input_shapes_[i]) return false;
      if (plan_.inputs[i].on_host && !identical(inputs[i], shape_values_[i])) return false;
    }
    return true;
  }

  void reshape(std::span<const TensorView> inputs) {
    output_offsets_.clear();
    input_shapes_.resize(inputs.size());
    shape_values_.resize(inputs.size());
    try {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const TensorInfo& tensor = plan_.inputs[i];
        input_shapes_[i] = inputs[i].shape;
        if (std::ranges::contains(tensor.shape, -1)) context_->set_input_shape(tensor.name, inputs[i].shape);
        if (!tensor.on_host) continue;
        shape_values_[i] = Tensor::copy_of(inputs[i]);
        context_->set_tensor_address(tensor.name, shape_values_[i].data());
      }
      context_->infer_shapes();
    } catch (const ModelError& error) {
      throw InvalidInput(fmt::format("the inputs' shapes do not go together: {}", error.what()));
    }
    activation_bytes_ = context_->update_device_memory_size();
    if (activation_bytes_ == 0) activation_bytes_ = plan_.engine->device_memory_size(profile_);
    output_offsets_ = shape_outputs();
  }

  // Returns each output's offset in the lane's memory, and then their end.
  std::vector<std::size_t> shape_outputs() {
    std::vector<std::size_t> offsets{room_for(activation_bytes_)};
    outputs_.resize(plan_.outputs.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const TensorInfo& tensor = plan_.outputs[i];
      TensorView& output = outputs_[i];
      output.dtype = plan_.facts.signature.outputs[i].dtype;
      output.shape = std::ranges::contains(tensor.shape, -1) ? context_->tensor_shape(tensor.name) : tensor.shape;
      const std::size_t bytes = depends_on_data(output.shape) ? context_->max_output_size(tensor.name) : output.bytes();
      offsets.push_back(offsets.back() + room_for(bytes));
      if (tensor.on_host && output.data == nullptr) {
        // A shape, whose own size is fixed. Pinned, so that the scatter reads it like any other output.
        host_outputs_.push_back(plan_.budget.device().allocate(device::Memory::pinned, aligned(bytes)));
        output.data = host_outputs_.back().get();
      }
    }
    return offsets;
  }

  void bind(const std::string& name, const void* address) {
    const void*& bound = addresses_[name];
    if (bound != address) context_->set_tensor_address(name, const_cast<void*>(address));
    bound = address;
  }

  const LoadedPlan& plan_;
  int profile_;
  std::vector<device::Handle> host_outputs_;
  std::vector<Tensor> shape_values_;
  std::shared_ptr<trt::Context> context_;
  std::vector<Shape> input_shapes_;
  std::vector<TensorView> outputs_;
  /// Empty while the shapes are not set.
  std::vector<std::size_t> output_offsets_;
  std::size_t activation_bytes_ = 0;
  std::map<std::string, const void*> addresses_;
  std::pair<std::byte*, std::size_t> arena_{};
};

class LaneContext final : public backend::Context {
 public:
  LaneContext(const LoadedPlan& plan, device::GrowingBuffer& memory, const std::vector<void*>& aux_streams,
              Purpose purpose)
      : plan_(plan),
        memory_(memory),
        aux_streams_(aux_streams),
        purpose_(purpose),
        by_profile_(plan.facts.signature.profiles.size()) {}

  std::vector<TensorView> enqueue(std::span<const TensorView> inputs, void* stream, bool capturing) override {
    // A context for each profile, as switching one is slow and has given wrong answers.
    const std::size_t profile = plan_.facts.signature.profile_for(inputs).value();
    auto& context = by_profile_[profile];
    const std::shared_lock in_use(plan_.kernels_in_use);
    std::unique_lock turn(plan_.compiling, std::defer_lock);
    if (plan_.is_rtx && (is_new_shape(inputs) || !context)) turn.lock();
    if (!context) context = std::make_unique<ProfileContext>(plan_, static_cast<int>(profile), purpose_, stream);
    const device::Handle& memory = memory_.at_least(context->set_inputs(inputs));
    if (capturing) captured_memory_.insert(memory);
    context->set_memory(static_cast<std::byte*>(memory.get()));
    return context->enqueue(stream, aux_streams_, capturing);
  }

 private:
  bool is_new_shape(std::span<const TensorView> inputs) {
    constexpr std::size_t most_shapes = 4096;
    if (shapes_seen_.size() == most_shapes) shapes_seen_.clear();
    std::vector<Shape> shapes;
    std::ranges::transform(inputs, std::back_inserter(shapes), &TensorView::shape);
    return shapes_seen_.insert(std::move(shapes)).second;
  }

  const LoadedPlan& plan_;
  device::GrowingBuffer& memory_;
  const std::vector<void*>& aux_streams_;
  std::set<std::vector<Shape>> shapes_seen_;
  Purpose purpose_;
  std::set<device::Handle> captured_memory_;
  std::vector<std::unique_ptr<ProfileContext>> by_profile_;
};

class LaneExecutor final : public Executor {
 public:
  explicit LaneExecutor(const LoadedPlan& plan) : plan_(plan), memory_(plan.budget) {
    // TensorRT's own would be blocking, and capturing those fails any use of the default stream meanwhile.
    for (int count = plan.engine->aux_stream_count(); count > 0; --count)
      aux_streams_.push_back(owned_streams_.emplace_back(plan.budget.device().create_stream(0)).get());
  }

  std::unique_ptr<backend::Context> make_context(Purpose purpose) override {
    return std::make_unique<LaneContext>(plan_, memory_, aux_streams_, purpose);
  }

 private:
  const LoadedPlan& plan_;
  /// The activation arena, then the outputs.
  device::GrowingBuffer memory_;
  std::vector<device::Handle> owned_streams_;
  std::vector<void*> aux_streams_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(const LoadedPlan& plan) { return std::make_unique<LaneExecutor>(plan); }

}  // namespace treadle::backend::trt
