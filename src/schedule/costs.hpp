#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace treadle::schedule {

/// What batches of one shape cost, as measured. Constant once made, and then safe from any thread.
struct Costs {
  struct Size {
    std::int64_t rows = 0;
    /// How long a batch takes with 1, 2, ... lanes going. Only that many lanes, the first ones, run this size.
    std::vector<double> seconds;

    [[nodiscard]] int lanes() const noexcept { return static_cast<int>(seconds.size()); }
    [[nodiscard]] double seconds_with(int lanes_going) const noexcept;
    /// Rows a second.
    [[nodiscard]] double rate(int lanes_going) const noexcept;
  };

  struct Choice {
    const Size* size = nullptr;
    int lanes = 0;
    /// At most the size's.
    std::int64_t rows = 0;
  };

  /// Smallest first. A larger size never has more lanes.
  std::vector<Size> sizes;

  /// The smallest size that holds `rows`, or else the largest.
  [[nodiscard]] const Size& holding(std::int64_t rows) const noexcept;
  /// The batch size and number of lanes that serve `demand` rows soonest, if each is replaced once answered.
  [[nodiscard]] Choice choose(std::int64_t demand) const noexcept;
  /// The size and number of lanes with the highest rate.
  [[nodiscard]] Choice peak() const noexcept;
};

/// How long a batch of `rows` takes with `lanes` going. Nothing where there is no room for so many; there always is for
/// one, and for as many as a larger size has.
using Measure = std::function<std::optional<double>(std::int64_t rows, int lanes)>;

/// Measures `sizes` from the largest down, giving each more lanes, from `least_lanes` to `most_lanes`, while they pay.
/// `settled` hears of each size once its lanes are decided.
[[nodiscard]] Costs calibrate(std::vector<std::int64_t> sizes, int least_lanes, int most_lanes, const Measure& measure,
                              const std::function<void(const Costs::Size&)>& settled = {});

}  // namespace treadle::schedule
