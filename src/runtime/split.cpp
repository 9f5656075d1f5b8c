#include "runtime/split.hpp"

#include <algorithm>

#include "core/host_copy.hpp"
#include "core/layout.hpp"
#include "runtime/card/card.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

Tensor concatenate(std::span<const TensorView> parts, int axis) {
  Shape shape = parts.front().shape;
  shape[axis] = 0;
  for (const TensorView& part : parts) {
    Shape expected = shape;
    expected[axis] = part.shape[axis];
    if (part.shape != expected)
      throw ModelError("the parts of a large request gave outputs of different shapes; load with batching off");
    shape[axis] += part.shape[axis];
  }
  const Place place = parts.front().place;
  if (place.on_card()) return Card::get(place.card).concatenate(parts, axis, place);
  Tensor whole(parts.front().dtype, shape);
  std::int64_t row = 0;
  for (const TensorView& part : parts) {
    copy_on_host(slice(whole, axis, row, part.shape[axis]), part);
    row += part.shape[axis];
  }
  return whole;
}

/// Shared by the parts of one request. `outputs[i]` is written by part i alone, and read once none is `unfinished`.
struct Join {
  void part_ended(std::size_t index, Completion& part, std::int64_t rows) noexcept {
    try {
      outputs[index] = std::move(part.outputs()).release();
      batching.check_outputs(views_of(outputs[index]), rows);
    } catch (const std::exception&) {
      whole->fail(current_error());
    }
  }

  void finish() noexcept {
    if (whole->is_claimed()) return;
    try {
      std::vector<Tensor> joined;
      for (std::size_t output = 0; output < specs->size(); ++output) {
        std::vector<TensorView> parts;
        parts.reserve(outputs.size());
        for (const auto& part : outputs) parts.push_back(part[output]);
        joined.push_back(concatenate(parts, batching.output_axes[output]));
      }
      whole->succeed({specs, std::move(joined)});
    } catch (const std::exception&) {
      whole->fail(current_error());
    }
  }

  Admission::Ticket visit;
  const Batching& batching;
  Outputs::Specs specs;
  std::vector<std::vector<Tensor>> outputs;
  std::atomic<std::size_t> unfinished;
  std::shared_ptr<Completion> whole = std::make_shared<Completion>();
};

}  // namespace

std::shared_ptr<Completion> split(Order& order, const Batching& batching, std::int64_t part_rows,
                                  const Outputs::Specs& specs, const Admission::Ticket& visit,
                                  const std::function<std::shared_ptr<Completion>(Order)>& submit) {
  const std::int64_t rows = batching.rows_in(order.inputs);
  const auto count = static_cast<std::size_t>((rows + part_rows - 1) / part_rows);
  const std::shared_ptr<Join> join(
      new Join{visit.companion(), batching, specs, std::vector<std::vector<Tensor>>(count), count});
  // An order with a place already must not wait, so all its parts share that place.
  const bool has_place = static_cast<bool>(order.ticket);
  if (has_place) join->visit = std::move(order.ticket);

  for (std::size_t index = 0; index < count && !join->whole->is_claimed(); ++index) {
    const auto first = static_cast<std::int64_t>(index) * part_rows;
    const std::int64_t its_rows = std::min(part_rows, rows - first);
    Order part{.inputs = order.inputs,
               .options = order.options,
               .deadline = order.deadline,
               .is_counted = order.is_counted,
               .resident = order.resident,
               .keep = order.keep};
    part.options.streaming = true;
    if (has_place) part.ticket = join->visit.companion();
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      const int axis = batching.input_axes[i];
      if (axis != no_axis) part.inputs[i] = slice(part.inputs[i], axis, first, its_rows);
    }
    try {
      const std::shared_ptr<Completion> completion = submit(std::move(part));
      join->whole->cancel_on_end(completion);
      completion->on_end([join, index, its_rows, ended = completion.get()] {
        join->part_ended(index, *ended, its_rows);
        if (--join->unfinished == 0) helpers().post([join] { join->finish(); });
      });
    } catch (...) {
      join->whole->cancel();
      throw;
    }
  }
  return join->whole;
}

}  // namespace treadle::runtime
