#include "schedule/costs.hpp"

#include <algorithm>
#include <cmath>

namespace treadle::schedule {
namespace {

// From a batch's end until its callers are back with new requests. Those who run alone mostly need no wake.
double turnaround_seconds(std::int64_t rows) { return rows == 1 ? 20e-6 : 30e-6 + 20e-6 * static_cast<double>(rows); }

// The rate with `going` lanes at work on average.
double rate_between(const Costs::Size& size, double going) {
  const auto below = static_cast<int>(going);
  return going == below ? size.rate(below) : std::lerp(size.rate(below), size.rate(below + 1), going - below);
}

// Lanes drift into step and end together. Those that then find no group waiting run dry, or start on part of one.
double steadiness_of(std::int64_t groups, int lanes) {
  if (groups <= lanes) return 1 - 0.24 / lanes;
  return groups < std::int64_t{2} * lanes ? 0.96 : 1;
}

int next_lane_count(int lanes) { return lanes < 4 ? lanes + 1 : lanes < 8 ? lanes + 2 : lanes + 4; }

// Whether a larger size is as fast with no more rows in flight. On one lane it does not count: see `choose`.
bool is_outdone(const std::vector<Costs::Size>& larger, std::int64_t rows_in_flight, double rate) {
  return std::ranges::any_of(larger, [&](const Costs::Size& size) {
    const auto lanes = static_cast<int>(std::min<std::int64_t>(size.lanes(), rows_in_flight / size.rows));
    return lanes > 1 && size.rate(lanes) >= rate;
  });
}

// Fills in the lane counts between the last one measured and this one.
void extend(Costs::Size& size, int lanes, double seconds) {
  const double step = (seconds - size.seconds.back()) / (lanes - size.lanes());
  while (size.lanes() < lanes) size.seconds.push_back(size.seconds.back() + step);
}

}  // namespace

double Costs::Size::seconds_with(int lanes_going) const noexcept {
  return seconds[std::clamp(lanes_going, 1, lanes()) - 1];
}

double Costs::Size::rate(int lanes_going) const noexcept {
  return static_cast<double>(rows * lanes_going) / seconds_with(lanes_going);
}

const Costs::Size& Costs::holding(std::int64_t rows) const noexcept {
  return *std::ranges::lower_bound(sizes.begin(), sizes.end() - 1, rows, {}, &Size::rows);
}

Costs::Choice Costs::choose(std::int64_t demand) const noexcept {
  Choice best{&sizes.front(), 1, 1};
  double best_rate = 0;
  std::int64_t smaller = 0;
  for (const Size& size : sizes) {
    for (int lanes = 1; lanes <= size.lanes(); ++lanes) {
      // An idle card waits for nobody, so callers never all share one batch: they form two groups, or one a lane.
      const std::int64_t rows = std::min(size.rows, demand / std::max(2, lanes));
      if (rows <= smaller) break;
      const std::int64_t groups = demand / rows;
      const double seconds = size.seconds_with(lanes);
      const double going =
          std::min<double>(lanes, static_cast<double>(groups) * seconds / (seconds + turnaround_seconds(rows)));
      const double steadiness = rows > 1 ? steadiness_of(groups, lanes) : 1;
      const double rate =
          steadiness * rate_between(size, going) * static_cast<double>(rows) / static_cast<double>(size.rows);
      if (rate > best_rate) {
        best = {&size, lanes, rows};
        best_rate = rate;
      }
    }
    smaller = size.rows;
  }
  // Holding a request back is only worth a larger batch.
  if (best.rows == 1) best.lanes = best.size->lanes();
  return best;
}

Costs::Choice Costs::peak() const noexcept {
  Choice best{&sizes.front(), 1, sizes.front().rows};
  for (const Size& size : sizes) {
    for (int lanes = 1; lanes <= size.lanes(); ++lanes) {
      if (size.rate(lanes) > best.size->rate(best.lanes)) best = {&size, lanes, size.rows};
    }
  }
  return best;
}

Costs calibrate(std::vector<std::int64_t> sizes, int least_lanes, int most_lanes, const Measure& measure,
                const std::function<void(const Costs::Size&)>& settled) {
  constexpr double worthwhile_gain = 1.02;
  std::ranges::sort(sizes, std::greater());
  Costs costs;
  for (const std::int64_t rows : sizes) {
    const bool smallest = rows == sizes.back();
    const int required = std::max(costs.sizes.empty() ? 1 : costs.sizes.back().lanes(), smallest ? least_lanes : 1);
    const auto affordable =
        smallest ? most_lanes : static_cast<int>(std::min<std::int64_t>(most_lanes, 2 * sizes.front() / rows));
    Costs::Size size{rows, {measure(rows, 1).value()}};
    while (size.lanes() < std::max(required, affordable)) {
      const bool optional = size.lanes() >= required;
      const int lanes = std::min(next_lane_count(size.lanes()), optional ? affordable : required);
      const std::optional<double> seconds = measure(rows, lanes);
      if (!seconds) break;
      const double rate = static_cast<double>(rows * lanes) / *seconds;
      if (optional && rate < worthwhile_gain * size.rate(size.lanes())) break;
      extend(size, lanes, *seconds);
      if (lanes >= required && is_outdone(costs.sizes, rows * lanes, rate)) break;
    }
    if (settled) settled(size);
    costs.sizes.push_back(std::move(size));
  }
  std::ranges::reverse(costs.sizes);
  return costs;
}

}  // namespace treadle::schedule
