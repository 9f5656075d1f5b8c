#include "runtime/replica.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace treadle::runtime {

std::string describe_costs(const schedule::Costs& costs) {
  std::vector<std::string> sizes;
  sizes.reserve(costs.sizes.size());
  for (const auto& size : costs.sizes) sizes.push_back(fmt::format("{}x{}", size.rows, size.lanes()));
  const auto [best, lanes, rows] = costs.peak();
  return fmt::format("rows x lanes {}; {:.3f} ms alone, {:.0f} rows/s at {}x{}", fmt::join(sizes, " "),
                     costs.sizes.front().seconds.front() * 1e3, best->rate(lanes), rows, lanes);
}

}  // namespace treadle::runtime
