#include "runtime/card/graph_capture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/card/staging.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/tuning/samples.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

using namespace std::chrono_literals;

/// The work of one `capture_graphs`. One thread, with the card current.
class Capture {
 public:
  Capture(const CardModel& model, const Preparation& preparation, std::vector<std::unique_ptr<CardLane>>& lanes)
      : model_(model), preparation_(preparation), samples_(preparation.samples), lanes_(lanes) {
    graphs_->key = preparation.key;
    graphs_->outputs = with_rows(views_of(samples_.answer(0)), {}, 1);
    for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
      const Order order{.inputs = views_of(samples_.request(sample))};
      Request& staged = *staged_.emplace_back(std::make_unique<Request>());
      staged.inputs = order.inputs;
      stage_inputs(model.card, model.signature, order, true, staged);
      if (staged.upload) model.card.device().await(staged.upload->event.get());
    }
  }

  std::unique_ptr<Graphs> run(bool all_lanes) {
    auto most = static_cast<int>(lanes_.size());
    std::vector<std::int64_t> sizes = preparation_.sizes;
    const auto measured = [&](std::int64_t rows, int lanes) { return measure(rows, lanes); };
    const auto settled = [&](const schedule::Costs::Size& size) { keep_only(size.rows, size.lanes()); };
    while (graphs_->costs.sizes.empty()) {
      try {
        // A few lanes at least, in case other work on the card spoils the measurements.
        graphs_->costs = schedule::calibrate(sizes, all_lanes ? most : std::min(most, 4), most, measured, settled);
      } catch (const OutOfMemory&) {
        if (sizes.size() == 1 && most == 1) throw;
        graphs_->recordings.clear();
        while (!fresh_lanes_.empty()) forget_last_fresh_lane();
        sizes.resize((sizes.size() + 1) / 2);
        most = (most + 1) / 2;
      }
    }
    for (const auto& size : graphs_->costs.sizes) check(size);
    return std::move(graphs_);
  }

  ~Capture() {
    if (graphs_) graphs_->recordings.clear();
    while (graphs_ && !fresh_lanes_.empty()) forget_last_fresh_lane();
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

 private:
  [[nodiscard]] schedule::Jobs make_batch(std::int64_t rows, std::size_t shift) const {
    schedule::Jobs jobs;
    for (std::int64_t row = 0; row < rows; ++row) {
      auto request = std::make_unique<Request>();
      request->batching = preparation_.batching;
      request->inputs = staged_[samples_.at_row(row, shift)]->inputs;
      stage_results(model_.card, graphs_->outputs, *request);
      jobs.push_back(std::move(request));
    }
    return jobs;
  }

  void forget_last_fresh_lane() {
    lanes_[fresh_lanes_.back()].reset();
    fresh_lanes_.pop_back();
  }

  // Drops the graphs of a size's last step in lanes if that did not pay, and lanes made only for them, whose arenas
  // would be larger than they need.
  void keep_only(std::int64_t rows, int lanes) {
    auto& recordings = graphs_->recordings.at(rows);
    while (std::cmp_greater(recordings.size(), lanes)) recordings.pop_back();
    std::size_t in_use = 0;
    for (const auto& [size, others] : graphs_->recordings) in_use = std::max(in_use, others.size());
    while (!fresh_lanes_.empty() && fresh_lanes_.back() >= in_use) forget_last_fresh_lane();
  }

  double measure(std::int64_t rows, int lanes) {
    if (is_exiting()) throw Closed("the process is exiting");
    auto& recordings = graphs_->recordings[rows];
    while (std::cmp_less(recordings.size(), lanes)) {
      auto& lane = lanes_[recordings.size()];
      if (!lane) {
        lane = std::make_unique<CardLane>(model_);
        fresh_lanes_.push_back(recordings.size());
      }
      recordings.push_back(lane->record(make_batch(rows, 0), rows));
    }
    std::vector<schedule::Jobs> batches;
    for (int lane = 0; lane < lanes; ++lane) batches.push_back(make_batch(rows, 0));
    const double first = replay(rows, batches, 1);
    const int rounds = std::clamp(static_cast<int>(8e-3 / first), 3, 200);
    return first > 50e-3 ? first : std::min(replay(rows, batches, rounds), replay(rows, batches, rounds));
  }

  // Runs each lane's batch `rounds` times, all lanes at once, and returns the time of a round.
  double replay(std::int64_t rows, const std::vector<schedule::Jobs>& batches, int rounds) {
    const auto& recordings = graphs_->recordings.at(rows);
    const auto drain = [&] {
      for (std::size_t lane = 0; lane < batches.size(); ++lane) lanes_[lane]->drain();
    };
    std::vector<std::uint32_t> last(batches.size());
    const Time start = Clock::now();
    try {
      for (int round = 0; round < rounds; ++round) {
        for (std::size_t lane = 0; lane < batches.size(); ++lane) {
          if (round >= 2) poll_until_ended(*lanes_[lane], last[lane] - 1);
          last[lane] = lanes_[lane]->launch(recordings[lane], batches[lane]);
        }
      }
    } catch (const std::exception&) {
      drain();
      throw;
    }
    for (std::size_t lane = 0; lane < batches.size(); ++lane) poll_until_ended(*lanes_[lane], last[lane]);
    return to_seconds(Clock::now() - start) / rounds;
  }

  void poll_until_ended(const CardLane& lane, std::uint32_t batch) const {
    for (Time checked = Clock::now(); !lane.has_ended(batch); os::relax()) {
      if (Clock::now() - checked < 5ms) continue;
      model_.card.check_health();
      model_.card.throw_if_lost();
      checked = Clock::now();
    }
  }

  void check(const schedule::Costs::Size& size) {
    for (const std::size_t round : {1, 2}) {
      std::vector<schedule::Jobs> batches;
      for (int lane = 0; lane < size.lanes(); ++lane) batches.push_back(make_batch(size.rows, round + lane));
      replay(size.rows, batches, 1);
      for (std::size_t lane = 0; lane < batches.size(); ++lane) {
        for (const std::int64_t row : std::set{std::int64_t{0}, size.rows / 2, size.rows - 1}) {
          if (!samples_.agrees(samples_.at_row(row, round + lane), views_of(as_request(batches[lane][row]).results))) {
            throw ModelError(fmt::format("a replay of {} row(s) did not give the answers of a plain run", size.rows));
          }
        }
      }
    }
  }

  const CardModel& model_;
  const Preparation& preparation_;
  const Samples& samples_;
  std::vector<std::unique_ptr<CardLane>>& lanes_;
  /// The lanes made here, rising.
  std::vector<std::size_t> fresh_lanes_;
  std::vector<std::unique_ptr<Request>> staged_;
  std::unique_ptr<Graphs> graphs_ = std::make_unique<Graphs>();
};

}  // namespace

std::unique_ptr<Graphs> capture_graphs(const CardModel& model, const Preparation& preparation,
                                       std::vector<std::unique_ptr<CardLane>>& lanes, bool all_lanes) {
  const ServingScope serving;  // Freeing a model on this thread would spoil a capture.
  const device::Handle current = model.card.device().make_current();
  return Capture(model, preparation, lanes).run(all_lanes);
}

}  // namespace treadle::runtime
