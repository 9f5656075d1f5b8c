#include "runtime/host_replica.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "core/layout.hpp"
#include "core/numeric.hpp"
#include "runtime/lane_pool.hpp"
#include "runtime/tuning/samples.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

// What it costs to queue a request, put its caller to sleep and wake it, which running it at once avoids.
constexpr double handover_seconds = 12e-6;
// Real batches are smaller and less regular than the measured ones, so a slight gain turns into a loss.
constexpr double worthwhile_gain = 1.6;

// The last run's time, from which to guess the next one's.
struct Pace {
  std::atomic<double> seconds{1e9};
  std::atomic<double> bytes{1};
};

class HostLane final : public BlockingLane {
 public:
  HostLane(const backend::HostEngine& engine, Pace& pace) : engine_(engine), pace_(pace) {}

  void run(Requests requests) override {
    Request& first = as_request(requests.front());
    const Batching* batching = first.batching;
    std::int64_t rows = 0;
    for (const auto& job : requests) rows += job->rows;
    const std::int64_t size =
        batching != nullptr ? batching->size_for(engine_.facts().signature, first.inputs, rows) : rows;
    if (batching == nullptr || (requests.size() == 1 && size == rows)) {
      first.results = run_timed(first.inputs);
      return;
    }
    std::vector<std::span<const TensorView>> parts;
    parts.reserve(requests.size());
    for (const auto& job : requests) parts.emplace_back(as_request(job).inputs);
    const std::vector<Tensor> results = run_timed(views_of(stack(parts, batching->input_axes, size)));
    const std::vector<TensorView> outputs = views_of(results);
    batching->check_outputs(outputs, size);
    // A NaN can cross between rows that no number can. The pool then runs each request alone.
    if (requests.size() > 1 && std::ranges::any_of(outputs, holds_nan)) throw ModelError("a shared batch gave NaN");
    std::int64_t row = 0;
    for (const auto& job : requests) {
      as_request(job).results = rows_of(outputs, batching->output_axes, row, job->rows);
      row += job->rows;
    }
  }

 private:
  std::vector<Tensor> run_timed(std::span<const TensorView> inputs) {
    const Time start = Clock::now();
    std::vector<Tensor> results = engine_.run(inputs);
    pace_.seconds.store(to_seconds(Clock::now() - start), std::memory_order_relaxed);
    pace_.bytes.store(static_cast<double>(total_bytes(inputs) + 1), std::memory_order_relaxed);
    return results;
  }

  const backend::HostEngine& engine_;
  Pace& pace_;
};

bool is_usable_as_it_is(const TensorView& given, const TensorView& wanted) {
  return given.shape == wanted.shape && is_packed(given) && given.data != nullptr &&
         reinterpret_cast<std::uintptr_t>(given.data) % size_of(given.dtype) == 0;
}

// The least time that a batch took, over a few rounds, with `lanes` threads running it.
double time_batch(const Preparation& preparation, std::int64_t rows, int lanes) {
  const std::vector<Tensor> batch = preparation.samples.batch_of(*preparation.batching, rows);
  const auto run_for = [&](Time until) {
    int runs = 0;
    for (; runs == 0 || Clock::now() < until; ++runs) preparation.run(views_of(batch));
    return runs;
  };
  double least = 1e9;
  for (int round = 0; round < 2; ++round) {
    const Time start = Clock::now();
    const Time until = start + std::chrono::milliseconds(3);
    std::vector<std::future<int>> others;
    for (int lane = 1; lane < lanes; ++lane) others.push_back(std::async(run_for, until));
    int runs = run_for(until);
    for (auto& other : others) runs += other.get();
    least = std::min(least, to_seconds(Clock::now() - start) * lanes / runs);
  }
  return least + (rows > 1 ? handover_seconds * static_cast<double>(rows) : 0);
}

class HostReplica final : public Replica {
 public:
  HostReplica(std::unique_ptr<backend::HostEngine> engine, const LoadOptions& options)
      : engine_(std::move(engine)),
        facts_(engine_->facts()),
        reentrant_(engine_->is_reentrant()),
        // More lanes than cores: the system shares cores among callers more cheaply than a queue would.
        lanes_(options.lanes > 0 ? options.lanes
               : reentrant_      ? std::max(16, 2 * os::cores())
                                 : 1,
               [this] { return std::make_unique<HostLane>(*engine_, pace_); }) {}

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] Card* card() const noexcept override { return nullptr; }
  [[nodiscard]] bool runs_users_code() const noexcept override { return !reentrant_; }
  [[nodiscard]] int batch_lanes() const noexcept override {
    return reentrant_ ? std::min(os::cores(), lanes_.size()) : lanes_.size();
  }

  void accept(std::unique_ptr<Request>& request, const Order& order) override {
    if (order.blocking && lanes_.is_running_here())
      throw ModelError("the function called its own model, and would wait for itself");
    const bool may_run_here = order.blocking && order.deadline == never && would_end_soon(order);
    const bool is_lent = order.pinned.owner != nullptr;
    if ((may_run_here || is_lent) && std::ranges::equal(order.inputs, request->inputs, is_usable_as_it_is)) {
      for (TensorView& input : request->inputs) input.strides.clear();
      if (is_lent) return lanes_.add(std::move(request));
      if (lanes_.try_run_here(request)) return;
    }
    for (std::size_t i = 0; i < order.inputs.size(); ++i) {
      const Tensor copy = padded_copy(order.inputs[i], request->inputs[i].shape, request->delivery.padding, i);
      request->inputs[i] = copy;
      request->memory.push_back(copy.owner());
    }
    if (!may_run_here || !lanes_.try_run_here(request)) lanes_.add(std::move(request));
  }

  void drop_queued(const std::exception_ptr& reason) override { lanes_.drop_queued(reason); }

  bool prepare(const Preparation& preparation) override {
    if (preparation.batching == nullptr) return false;
    // Callers queue for a function's lanes anyway, and a fixed batch costs the same however full it is.
    const std::vector<std::int64_t>& sizes = preparation.sizes;
    if (!reentrant_ || sizes.front() > 1) return true;
    const std::int64_t some = *std::prev(std::ranges::upper_bound(sizes, 16));
    const double gain = time_batch(preparation, 1, 1) * static_cast<double>(some) / time_batch(preparation, some, 1);
    if (gain < worthwhile_gain) return false;

    auto prepared = std::make_unique<Prepared>();
    prepared->key = preparation.key;
    prepared->costs = schedule::calibrate(sizes, batch_lanes(), batch_lanes(), [&](std::int64_t rows, int lanes) {
      return time_batch(preparation, rows, lanes);
    });
    schedule::Costs::Size& single = prepared->costs.sizes.front();
    // More callers than cores run faster still, as they leave less to the engine's own spinning threads.
    const int crowd = std::min(lanes_.size(), 4 * os::cores());
    const double single_rate = std::max(single.rate(single.lanes()), crowd / time_batch(preparation, 1, crowd));
    const schedule::Costs::Choice best = prepared->costs.peak();
    if (best.size->rate(best.lanes) < worthwhile_gain * single_rate) return false;
    prepared->description = fmt::format("{}: {}", preparation.samples.describe(), describe_costs(prepared->costs));
    while (single.lanes() < lanes_.size()) single.seconds.push_back((single.lanes() + 1) / single_rate);
    publish(std::move(prepared));
    return true;
  }

  void settle() override {}

  void release() override {
    lanes_.release();
    engine_.reset();
  }

  [[nodiscard]] std::string describe() const override {
    std::string text =
        fmt::format("  device    cpu\n  lanes     {}{}\n  graphs    none on the CPU\n", lanes_.size(),
                    !reentrant_ && lanes_.size() == 1 ? ", as the function is not known to be thread safe"
                                                      : ", run by the callers themselves when free");
    for (const Prepared* shape = prepared(); shape != nullptr; shape = shape->older) {
      text += fmt::format("  measured  {}\n", shape->description);
    }
    return text;
  }

  void add_memory_to(Stats& /*stats*/) const override {}

 private:
  // A caller who is running the model cannot be interrupted, so long runs go to a lane's thread.
  [[nodiscard]] bool would_end_soon(const Order& order) const {
    if (order.options.while_waiting == nullptr) return true;
    const double growth = static_cast<double>(total_bytes(order.inputs)) / pace_.bytes.load(std::memory_order_relaxed);
    return pace_.seconds.load(std::memory_order_relaxed) * std::max(1.0, growth) < 2 * to_seconds(interrupt_interval);
  }

  std::unique_ptr<backend::HostEngine> engine_;
  backend::Facts facts_;
  bool reentrant_;
  Pace pace_;
  LanePool lanes_;
};

}  // namespace

std::unique_ptr<Replica> make_host_replica(std::unique_ptr<backend::HostEngine> engine, const LoadOptions& options) {
  return std::make_unique<HostReplica>(std::move(engine), options);
}

}  // namespace treadle::runtime
