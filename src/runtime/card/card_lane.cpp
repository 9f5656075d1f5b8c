#include "runtime/card/card_lane.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "runtime/card/staging.hpp"
#include "runtime/routing.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

using device::Segment;

// A tensor seen from its batch axis: `outer` runs of `inner` bytes make one row.
struct Rows {
  Rows(const TensorView& batch, int axis)
      : outer(axis == no_axis ? 1 : volume(std::span(batch.shape).first(axis))),
        inner(axis == no_axis ? batch.bytes()
                              : volume(std::span(batch.shape).subspan(axis + 1)) * size_of(batch.dtype)) {}

  // The copy of row `from_row` among `from_rows` to row `to_row` among `to_rows`.
  [[nodiscard]] Segment copy(const void* to, std::int64_t to_row, std::int64_t to_rows, const void* from,
                             std::int64_t from_row, std::int64_t from_rows) const {
    return {static_cast<std::byte*>(const_cast<void*>(to)) + to_row * inner,
            static_cast<const std::byte*>(from) + from_row * inner,
            inner,
            outer,
            to_rows * inner,
            from_rows * inner};
  }

  std::uint64_t outer;
  std::uint64_t inner;
};

int input_axis(const CardLane::Stage& stage, std::size_t i) {
  return stage.batching != nullptr ? stage.batching->input_axes[i] : no_axis;
}

int output_axis(const CardLane::Stage& stage, std::size_t i) {
  return stage.batching != nullptr ? stage.batching->output_axes[i] : no_axis;
}

template <class AxisOf>
std::size_t largest_row(const CardLane::Stage& stage, const std::vector<TensorView>& tensors, const AxisOf& axis_of) {
  std::size_t largest = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    largest = std::max(largest, tensors[i].bytes() / (axis_of(stage, i) == no_axis ? 1 : stage.size));
  }
  return largest;
}

}  // namespace

CardLane::CardLane(const CardModel& model)
    : model_(model),
      device_(model.card.device()),
      streams_{device_.create_stream(0)},
      stream_(streams_[0].get()),
      counters_(model.card.allocate(device::Memory::card, 2 * sizeof(std::uint32_t))),
      ended_(model.card.allocate(device::Memory::pinned, 2 * sizeof(std::uint32_t))),
      input_memory_(model.budget) {
  std::memset(ended_.get(), 0, 2 * sizeof(std::uint32_t));
  if (trace::is_on()) {
    stamps_ = model.card.allocate(device::Memory::pinned, device::mailbox_slots * sizeof(trace::CardTimes));
    std::fill_n(static_cast<trace::CardTimes*>(stamps_.get()), device::mailbox_slots, trace::CardTimes{});
  }
  device_.transfer(counters_.get(), ended_.get(), 2 * sizeof(std::uint32_t), stream_);
  device_.drain(stream_);
  const device::Handle current = device_.make_current();
  executor_ = model.engine.make_executor();
}

CardLane::~CardLane() {
  const device::Handle current = device_.make_current();
  contexts_ = {};
  executor_.reset();
}

void CardLane::run(Requests requests) {
  model_.card.throw_if_lost();
  const device::Handle current = device_.make_current();
  model_.card.explaining_faults([&] {
    const Request& first = as_request(requests.front());
    std::int64_t rows = 0;
    for (const auto& job : requests) rows += job->rows;
    const std::int64_t size =
        first.batching != nullptr ? first.batching->size_for(model_.signature, first.inputs, rows) : 1;
    const bool as_it_is = requests.size() == 1 && size == rows;
    Stage stage = lay_out_batch(first, as_it_is ? nullptr : first.batching, as_it_is ? 1 : size);
    run_plainly(plain_context(deserves_own_kernels(stage, requests)), stage, requests);
    mark_suspects(stage, started_, requests);
  });
}

CardLane::Recording CardLane::record(std::shared_ptr<backend::Context> context, Requests requests, std::int64_t size) {
  const device::Handle current = device_.make_current();
  const Request& first = as_request(requests.front());
  Recording recording{lay_out_batch(first, first.batching, size), std::move(context)};
  Stage& stage = recording.stage;
  // Another thread's device-wide sync spoils a capture, so one failure does not show that the model is to blame.
  constexpr int attempts = 3;
  for (int attempt = 1; !recording.graph; ++attempt) {
    run_plainly(*recording.context, stage, requests);
    try {
      recording.graph = device_.capture(stream_, model_.engine.kernel_order(), [&] {
        gather(stage);
        stage.outputs = recording.context->enqueue(stage.inputs, stream_, true);
        scatter(stage);
      });
    } catch (const ModelError&) {
      if (attempt == attempts) throw;
    }
  }
  return recording;
}

std::uint32_t CardLane::launch(const Recording& recording, Requests requests) {
  begin_batch(recording.stage, requests);
  fill_scatter(recording.stage, requests);
  device_.launch(recording.graph.get(), stream_);
  return ++started_;
}

bool CardLane::has_ended(std::uint32_t batch) const noexcept {
  const std::uint32_t ended =
      std::atomic_ref(*static_cast<std::uint32_t*>(ended_.get())).load(std::memory_order_acquire);
  return static_cast<std::int32_t>(ended - batch) >= 0;
}

trace::CardTimes CardLane::card_times(std::uint32_t batch) const noexcept {
  if (!stamps_) return {};
  return static_cast<const trace::CardTimes*>(stamps_.get())[(batch - 1) % device::mailbox_slots];
}

void CardLane::mark_suspects(const Stage& stage, std::uint32_t batch, Requests requests) noexcept {
  if (requests.size() == 1) return;
  const Segment* segment = table_of(stage, batch) + stage.gather_segments;
  for (std::size_t output = 0; output < stage.outputs.size(); ++output) {
    for (const auto& job : requests) {
      for (std::int64_t own = 0; own < job->rows; ++own) as_request(job).is_suspect |= segment++->saw_nan;
    }
  }
}

void CardLane::drain() {
  const Time until = Clock::now() + std::chrono::microseconds(300);
  while (!has_ended(started_) && Clock::now() < until) os::relax();
  if (!has_ended(started_)) device_.drain(stream_);
}

backend::Context& CardLane::plain_context(bool specialised) {
  std::unique_ptr<backend::Context>& context = contexts_[specialised ? 1 : 0];
  if (!context) context = executor_->make_context({.specialised = specialised});
  return *context;
}

// They take a second context. Under a limit the first comes before it, and so does room for the arenas to grow.
bool CardLane::has_room_for_own_kernels() const {
  if (model_.budget.limit() == 0 || contexts_[1]) return true;
  return contexts_[0] && model_.budget.left() >= 2 * model_.engine.context_bytes();
}

bool CardLane::deserves_own_kernels(Stage& stage, Requests requests) {
  // A trial compares runs bit for bit, so its kernels must not change under it.
  const bool is_trial = as_request(requests.front()).completion->counters() == nullptr;
  if (is_trial || !model_.engine.compiles_for_each_shape() || !has_room_for_own_kernels()) return false;
  const std::string key = shape_key(model_.signature, stage.inputs, nullptr);
  if (!model_.census.count(key)) return model_.census.is_approved(key);
  const std::shared_ptr<void> done(nullptr, [&](void*) { model_.census.prepared(); });

  const auto answers = [&](bool specialised) {
    schedule::Jobs copies;
    for (const auto& job : requests) {
      auto copy = std::make_unique<Request>();
      copy->inputs = as_request(job).inputs;
      copy->rows = job->rows;
      copies.push_back(std::move(copy));
    }
    run_plainly(plain_context(specialised), stage, copies);
    std::vector<Tensor> results;
    for (const auto& copy : copies) results.append_range(std::views::as_rvalue(as_request(copy).results));
    return results;
  };
  const auto agree = [](const Tensor& got, const Tensor& expected) {
    return within_rounding(got, expected, rounding_tolerance(got.dtype(), true));
  };
  try {
    if (!std::ranges::equal(answers(true), answers(false), agree)) return false;
  } catch (const Error&) {
    return false;  // The general kernels then answer, or fail in their own right.
  }
  model_.census.approve(key);
  return true;
}

CardLane::Stage CardLane::lay_out_batch(const Request& first, const Batching* batching, std::int64_t size) {
  Stage stage{.batching = batching, .size = size};
  stage.inputs = with_rows(first.inputs, batching != nullptr ? batching->input_axes : std::span<const int>(), size);
  stage.input_memory = input_memory_.at_least(block_size(stage.inputs));
  lay_out(stage.inputs, stage.input_memory.get(), {device_.ordinal()});
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    if (model_.signature.is_shape_tensor(i)) {
      stage.inputs[i] = first.inputs[i];
    } else {
      stage.gather_segments += input_axis(stage, i) == no_axis ? 1 : size;
    }
  }
  stage.scatter_segments = size * model_.signature.outputs.size();
  const std::size_t table_bytes = sizeof(Segment) * (stage.gather_segments + stage.scatter_segments);
  stage.tables = model_.card.allocate(device::Memory::pinned, device::mailbox_slots * table_bytes);
  stage.fetched_table = model_.card.allocate(device::Memory::card, table_bytes);
  return stage;
}

void CardLane::run_plainly(backend::Context& context, Stage& stage, Requests requests) {
  try {
    begin_batch(stage, requests);
    gather(stage);
    stage.outputs = context.enqueue(stage.inputs, stream_, false);
    if (stage.batching != nullptr) stage.batching->check_outputs(stage.outputs, stage.size);
    const auto axes = stage.batching != nullptr ? stage.batching->output_axes : std::span<const int>();
    for (const auto& job : requests)
      stage_results(model_.card, with_rows(stage.outputs, axes, job->rows), as_request(job));
    fill_scatter(stage, requests);
    scatter(stage);
  } catch (const std::exception&) {
    device_.drain(stream_);  // What was started still reads the requests' memory.
    throw;
  }
  ++started_;
  drain();
}

void CardLane::choose_stream(Requests requests) {
  // Batches in flight together share buffers, so they must share a stream.
  if (!has_ended(started_)) return;
  int urgency = 0;
  for (const auto& job : requests) urgency = std::clamp(job->priority, urgency, device::most_urgency);
  device::Handle& wanted = streams_[urgency];
  if (!wanted) wanted = device_.create_stream(urgency);
  stream_ = wanted.get();
}

void CardLane::begin_batch(const Stage& stage, Requests requests) {
  choose_stream(requests);
  Segment* segment = table_of(stage, started_ + 1);
  for (std::size_t i = 0; i < stage.inputs.size(); ++i) {
    if (model_.signature.is_shape_tensor(i)) continue;
    const void* batch = stage.inputs[i].data;
    const Rows rows(stage.inputs[i], input_axis(stage, i));
    if (input_axis(stage, i) == no_axis) {
      *segment++ = rows.copy(batch, 0, 1, as_request(requests.front()).inputs[i].data, 0, 1);
      continue;
    }
    std::int64_t row = 0;
    for (const auto& job : requests) {
      // Spare rows repeat the last, so that they hold nothing invalid.
      const std::int64_t count = &job == &requests.back() ? stage.size - row : job->rows;
      for (std::int64_t own = 0; own < count; ++own) {
        *segment++ = rows.copy(batch, row++, stage.size, as_request(job).inputs[i].data, std::min(own, job->rows - 1),
                               job->rows);
      }
    }
  }
}

void CardLane::fill_scatter(const Stage& stage, Requests requests) const {
  Segment* segment = table_of(stage, started_ + 1) + stage.gather_segments;
  Segment* const end = segment + stage.scatter_segments;
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    const Rows rows(stage.outputs[i], output_axis(stage, i));
    std::int64_t row = 0;
    for (const auto& job : requests) {
      const std::int64_t count = stage.batching != nullptr ? job->rows : 1;
      for (std::int64_t own = 0; own < count; ++own) {
        *segment = rows.copy(result_address(as_request(job), i), own, count, stage.outputs[i].data, row++, stage.size);
        if (requests.size() > 1) segment->searched_as = stage.outputs[i].dtype;
        ++segment;
      }
    }
  }
  std::fill(segment, end, Segment{.count = 1});
}

void CardLane::gather(const Stage& stage) {
  if (stage.gather_segments == 0) return;
  device_.move_rows(row_move(stage, 0, nullptr), stage.gather_segments, largest_row(stage, stage.inputs, input_axis),
                    stream_);
}

void CardLane::scatter(const Stage& stage) {
  device_.move_rows(row_move(stage, stage.gather_segments, ended_.get()), stage.scatter_segments,
                    largest_row(stage, stage.outputs, output_axis), stream_);
}

device::RowMove CardLane::row_move(const Stage& stage, std::uint32_t first_segment, void* ended) const {
  return {static_cast<Segment*>(stage.tables.get()) + first_segment,
          stage.gather_segments + stage.scatter_segments,
          static_cast<std::uint32_t*>(counters_.get()),
          static_cast<std::uint32_t*>(ended),
          static_cast<Segment*>(stage.fetched_table.get()),
          static_cast<std::uint64_t*>(stamps_.get())};
}

Segment* CardLane::table_of(const Stage& stage, std::uint32_t batch) noexcept {
  const std::size_t slot = (batch - 1) % device::mailbox_slots;
  return static_cast<Segment*>(stage.tables.get()) + slot * (stage.gather_segments + stage.scatter_segments);
}

}  // namespace treadle::runtime
