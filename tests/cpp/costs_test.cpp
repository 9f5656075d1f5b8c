// Choosing between more lanes and larger batches, from made-up measurements.
#include "schedule/costs.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

// A card on which a batch waits out a fixed latency, and lanes overlap until the rows fill it.
schedule::Measure card_with(double latency, double per_row) {
  return [=](std::int64_t rows, int lanes) {
    const double work = per_row * static_cast<double>(rows);
    return std::max(latency + work, work * lanes);
  };
}

TEST(Costs, AModelFixedAtOneRowGetsLanesUntilTheyStopPaying) {
  const int lanes = schedule::calibrate({1}, 1, 16, card_with(500e-6, 100e-6)).sizes.front().lanes();
  EXPECT_GE(lanes, 6);
  EXPECT_LE(lanes, 8);
}

TEST(Costs, LanesThatGainNothingAreNotKeptUnlessAskedFor) {
  EXPECT_EQ(schedule::calibrate({1}, 1, 16, card_with(0, 1e-3)).sizes.front().lanes(), 1);
  EXPECT_EQ(schedule::calibrate({1}, 5, 5, card_with(0, 1e-3)).sizes.front().lanes(), 5);
}

TEST(Costs, LanesStopWhereThereIsNoRoomForMore) {
  const auto with_room_for_three = [](std::int64_t rows, int lanes) {
    return lanes <= 3 ? card_with(1e-3, 1e-6)(rows, lanes) : std::nullopt;
  };
  for (const auto& size : schedule::calibrate({1, 8}, 4, 16, with_room_for_three).sizes)
    EXPECT_EQ(size.lanes(), size.rows == 1 ? 3 : 2);
}

TEST(Costs, LargerSizesAreMeasuredFirstAndNeverHaveMoreLanes) {
  Shape settled;
  const auto costs = schedule::calibrate({1, 4, 16, 64}, 1, 16, card_with(700e-6, 40e-6),
                                         [&](const auto& size) { settled.push_back(size.rows); });
  EXPECT_EQ(settled, (Shape{64, 16, 4, 1}));
  EXPECT_TRUE(std::ranges::is_sorted(costs.sizes, std::greater(), &schedule::Costs::Size::lanes));
  EXPECT_EQ(costs.holding(5).rows, 16);
  EXPECT_EQ(costs.holding(1000).rows, 64);
}

TEST(Costs, FewCallersGetLanesAndManyGetBatches) {
  const schedule::Costs costs{{{1, std::vector(8, 1e-3)}, {8, {2e-3, 2.2e-3}}, {32, {2.5e-3, 4e-3}}}};
  EXPECT_EQ(costs.choose(8).size->rows, 1);
  EXPECT_EQ(costs.choose(8).lanes, 8);
  EXPECT_EQ(costs.choose(128).size->rows, 32);
  EXPECT_EQ(costs.peak().size->rows, 32);
  EXPECT_EQ(costs.peak().lanes, 2);
}

}  // namespace
}  // namespace treadle::test
