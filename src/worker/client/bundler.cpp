#include "worker/client/bundler.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

constexpr std::int64_t most_bundled_rows = 32;

TensorView some_rows(const TensorView& packed, std::int64_t first, std::int64_t count) {
  const auto* start = static_cast<const char*>(packed.data) + packed.bytes() / packed.shape.front() * first;
  TensorView part{start, packed.dtype, packed.shape};
  part.shape.front() = count;
  return part;
}

bool have_like_rows(const TensorView& one, const TensorView& other) {
  return std::ranges::equal(std::span(one.shape).subspan(1), std::span(other.shape).subspan(1));
}

}  // namespace

/// Requests that travel together. One thread at a time.
struct Bundler::Bundle {
  struct Member {
    /// First, so that it goes last: until then the model stays open, and the bundler with it.
    runtime::Admission::Ticket ticket;
    std::shared_ptr<runtime::Completion> completion;
    std::int64_t rows;
  };

  Bundle(std::vector<TensorView> like, std::size_t capacity) : inputs(std::move(like)), bytes(inputs.size()) {
    members.reserve(capacity);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      bytes[i].reserve(capacity * inputs[i].bytes());
      inputs[i].strides.clear();
    }
  }

  /// If it throws, the bundle is as it was.
  void add(Member& member, std::span<const TensorView> given) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      bytes[i].resize(given[i].bytes() / member.rows * rows);
      bytes[i].append(static_cast<const char*>(given[i].data), given[i].bytes());
    }
    rows += members.emplace_back(std::move(member)).rows;
  }

  [[nodiscard]] const std::vector<TensorView>& joined() {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].data = bytes[i].data();
      inputs[i].shape.front() = rows;
    }
    return inputs;
  }

  void fail(const std::exception_ptr& error) noexcept {
    for (Member& member : members) {
      member.ticket.leave_queue();
      if (member.completion) member.completion->fail(error);
    }
  }

  std::vector<Member> members;
  std::int64_t rows = 0;
  std::vector<TensorView> inputs;
  std::vector<std::string> bytes;
};

Bundler::Bundler(runtime::Batching batching, Outputs::Specs specs, const runtime::Counters& counters, Send send)
    : batching_(std::move(batching)),
      rows_come_first_(!batching_.input_axes.empty() && std::ranges::all_of(batching_.input_axes, std::logical_not()) &&
                       std::ranges::all_of(batching_.output_axes, std::logical_not())),
      specs_(std::move(specs)),
      counters_(counters),
      send_(std::move(send)) {}

bool Bundler::wants(const runtime::Order& order) {
  constexpr std::size_t most_bytes = 2048;
  if (!rows_come_first_ || order.deadline != never || order.options.priority != 0 || !is_thronged()) return false;
  const auto is_plain = [](const TensorView& input) {
    return !input.place.on_card() && input.size() > 0 && is_packed(input);
  };
  const std::int64_t rows = batching_.rows_in(order.inputs);
  return rows > 0 && rows <= most_bundled_rows / 4 && runtime::total_bytes(order.inputs) <= most_bytes &&
         std::ranges::all_of(order.inputs, is_plain);
}

// By answers, and not by arrivals: a burst of slow requests must spread over lanes, and stay open to cancelling.
bool Bundler::is_thronged() {
  constexpr Duration between_looks = std::chrono::milliseconds(4);
  constexpr double least_rate = 50'000;
  constexpr std::uint64_t least_pending = 16;
  const Time now = Clock::now();
  if (now - last_look_.load() < between_looks) return is_thronged_;
  const std::scoped_lock lock(mutex_);
  if (const Duration passed = now - last_look_.load(); passed >= between_looks) {
    const std::uint64_t ended = counters_.ended;
    const double rate = static_cast<double>(ended - std::exchange(ended_at_last_look_, ended)) / to_seconds(passed);
    is_thronged_ = rate >= least_rate && counters_.accepted - ended >= least_pending;
    last_look_ = now;
  }
  return is_thronged_;
}

void Bundler::add(runtime::Order& order, const std::shared_ptr<runtime::Completion>& completion) {
  Bundle::Member member{std::move(order.ticket), completion, batching_.rows_in(order.inputs)};
  std::unique_lock lock(mutex_);
  while (held_ && !std::ranges::equal(held_->inputs, order.inputs, have_like_rows)) {
    lock.unlock();
    flush();
    lock.lock();
  }
  if (held_) {
    held_->add(member, order.inputs);
  } else {
    auto fresh = std::make_shared<Bundle>(order.inputs, most_bundled_rows / member.rows);
    fresh->add(member, order.inputs);
    held_ = std::move(fresh);
  }
  const std::shared_ptr<Bundle> due = take_if_due();
  lock.unlock();
  send(due);
}

void Bundler::flush() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Bundle> bundle = take();
  lock.unlock();
  send(bundle);
}

// This and the next need the lock. There is no timer: a fifth of the requests at most are held, until more come or
// others end.
std::shared_ptr<Bundler::Bundle> Bundler::take_if_due() {
  return held_ && (4 * held_->members.size() >= away_ || held_->rows >= most_bundled_rows) ? take() : nullptr;
}

std::shared_ptr<Bundler::Bundle> Bundler::take() {
  if (held_) away_ += held_->members.size();
  return std::move(held_);
}

void Bundler::send(const std::shared_ptr<Bundle>& bundle, bool is_suspect) noexcept {
  if (!bundle) return;
  try {
    runtime::Order order{.inputs = bundle->joined(), .internal = true, .callers = bundle->members.size()};
    order.ticket = bundle->members.front().ticket.companion();
    const std::shared_ptr<runtime::Completion> trip = send_(order, is_suspect);
    trip->on_end([this, bundle, ended = trip.get()] { end(*bundle, *ended); });
  } catch (const std::exception&) {
    std::unique_lock lock(mutex_);
    away_ -= bundle->members.size();
    lock.unlock();
    flush();
    bundle->fail(runtime::current_error());
  }
}

void Bundler::end(Bundle& bundle, runtime::Completion& trip) noexcept {
  std::unique_lock lock(mutex_);
  away_ -= bundle.members.size();
  const std::shared_ptr<Bundle> due = take_if_due();
  lock.unlock();
  send(due);
  try {
    try {
      hand_out(bundle, std::move(trip.outputs()).release());
    } catch (const Closed&) {
      throw;
    } catch (const DeviceLost&) {
      send_apart(bundle, true);
    } catch (const std::exception&) {
      send_apart(bundle, false);
    }
  } catch (const std::exception&) {
    bundle.fail(runtime::current_error());
  }
}

void Bundler::hand_out(Bundle& bundle, const std::vector<Tensor>& results) const {
  const std::vector<TensorView> whole = runtime::views_of(results);
  batching_.check_outputs(whole, bundle.rows);
  // As in any shared batch, a NaN can cross between rows that no number can.
  if (bundle.members.size() > 1 && std::ranges::any_of(whole, holds_nan)) throw ModelError("a shared batch gave NaN");
  std::int64_t row = 0;
  for (Bundle::Member& member : bundle.members) {
    std::vector<Tensor> own;
    own.reserve(whole.size());
    for (const Tensor& result : results) own.emplace_back(some_rows(result, row, member.rows), result.owner());
    row += member.rows;
    member.ticket.leave_queue();
    member.completion->succeed({specs_, std::move(own)});
  }
}

// Called while the bundle's error is being handled.
void Bundler::send_apart(Bundle& bundle, bool are_suspects) {
  if (bundle.members.size() == 1) throw;
  const runtime::Admission::Ticket visit = bundle.members.front().ticket.companion();
  std::int64_t row = 0;
  for (Bundle::Member& member : bundle.members) {
    std::vector<TensorView> inputs;
    for (const TensorView& input : bundle.joined()) inputs.push_back(some_rows(input, row, member.rows));
    row += member.rows;
    if (member.completion->is_claimed()) continue;
    const auto alone = std::make_shared<Bundle>(inputs, 1);
    alone->add(member, inputs);
    std::unique_lock lock(mutex_);
    ++away_;
    lock.unlock();
    send(alone, are_suspects);
  }
}

}  // namespace treadle::worker
