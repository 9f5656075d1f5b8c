#include "runtime/card/rehearsal.hpp"

#include <algorithm>
#include <set>

#include "runtime/card/staging.hpp"

namespace treadle::runtime {

Rehearsal::Rehearsal(const CardModel& model, const Samples& samples, const Batching* batching)
    : card_(model.card), samples_(samples), batching_(batching) {
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    const Order order{.inputs = views_of(samples_.request(sample))};
    Request& staged = *staged_.emplace_back(std::make_unique<Request>());
    staged.inputs = order.inputs;
    upload_inputs(card_, model.signature, stage_inputs(card_, order, Traffic::heavy, staged), Traffic::heavy, staged);
    for (const auto& transfer : staged.transfers) card_.device().drain(transfer->stream);
  }
}

schedule::Jobs Rehearsal::make_batch(std::int64_t rows, std::size_t shift, bool results_on_card) const {
  const std::vector<TensorView> outputs = with_rows(views_of(samples_.answer(0)), {}, 1);
  schedule::Jobs jobs;
  for (std::int64_t row = 0; row < rows; ++row) {
    auto request = std::make_unique<Request>();
    request->batching = batching_;
    request->inputs = staged_[samples_.at_row(row, shift)]->inputs;
    stage_results(card_, outputs, *request);
    if (results_on_card) divert_results(card_, Traffic::heavy, *request);
    jobs.push_back(std::move(request));
  }
  return jobs;
}

double Rehearsal::time(const Graphs& graphs, CardLanes& lanes, std::int64_t rows, int count) const {
  std::vector<schedule::Jobs> batches;
  batches.reserve(count);
  for (int lane = 0; lane < count; ++lane) batches.push_back(make_batch(rows, 0, true));
  const auto timed = [&](int rounds) { return replay(graphs.recordings.at(rows), lanes, batches, rounds); };
  const double first = timed(1);
  const int rounds = std::clamp(static_cast<int>(6e-3 / first), 3, 200);
  return first > 50e-3 ? first : std::min(timed(rounds), timed(rounds));
}

bool Rehearsal::answers_rightly(const Graphs& graphs, CardLanes& lanes) const {
  for (const auto& [rows, recordings] : graphs.recordings) {
    for (const std::size_t round : {1, 2}) {
      std::vector<schedule::Jobs> batches;
      while (batches.size() < recordings.size()) batches.push_back(make_batch(rows, round + batches.size(), false));
      replay(recordings, lanes, batches, 1);
      for (std::size_t lane = 0; lane < batches.size(); ++lane) {
        for (const std::int64_t row : std::set{std::int64_t{0}, rows / 2, rows - 1}) {
          if (!samples_.agrees(samples_.at_row(row, round + lane), views_of(as_request(batches[lane][row]).results)))
            return false;
        }
      }
    }
  }
  return true;
}

double Rehearsal::replay(const std::vector<CardLane::Recording>& recordings, CardLanes& lanes,
                         const std::vector<schedule::Jobs>& batches, int rounds) const {
  std::vector<std::uint32_t> last(batches.size());
  const Time start = Clock::now();
  try {
    for (int round = 0; round < rounds; ++round) {
      for (std::size_t lane = 0; lane < batches.size(); ++lane) {
        if (round >= 2) poll_until_ended(*lanes[lane], last[lane] - 1);
        last[lane] = lanes[lane]->launch(recordings[lane], batches[lane]);
      }
    }
  } catch (const std::exception&) {
    for (std::size_t lane = 0; lane < batches.size(); ++lane) lanes[lane]->drain();
    throw;
  }
  for (std::size_t lane = 0; lane < batches.size(); ++lane) poll_until_ended(*lanes[lane], last[lane]);
  return to_seconds(Clock::now() - start) / rounds;
}

void Rehearsal::poll_until_ended(const CardLane& lane, std::uint32_t batch) const {
  for (Time checked = Clock::now(); !lane.has_ended(batch); os::relax()) {
    if (Clock::now() - checked < std::chrono::milliseconds(5)) continue;
    card_.check_health();
    card_.throw_if_lost();
    checked = Clock::now();
  }
}

}  // namespace treadle::runtime
