// Reading what a vendor's objects take from the card's free memory, and sharing that memory among models.
#include "device/footprint.hpp"

#include "runtime/card/allowance.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

using device::Footprint;

struct Footprints : testing::Test {
  // The MiB charged for each of some objects, during whose making the card's free memory falls by these MiB in turn.
  Shape charges(Footprint::Afterwards afterwards, const Shape& falls) {
    Footprint footprint(afterwards, 96 * mebibyte);
    Shape charged;
    for (auto next = falls.begin(); next != falls.end();) {
      const device::Handle made =
          footprint.make(budget, [&] { return card.allocate(device::Memory::card, *next++ * mebibyte + 1); });
      charged.push_back(static_cast<std::int64_t>(budget.used() / mebibyte));
    }
    return charged;
  }

  SimulatedCard& card = fresh_card();
  device::Budget budget{card, 0};
};

TEST_F(Footprints, AnotherProgramsAllocationIsNotCharged) {
  EXPECT_EQ(charges(Footprint::Afterwards::freed, {900, 20, 20, 700, 20}), (Shape{20, 20, 20, 20}));
  EXPECT_EQ(charges(Footprint::Afterwards::freed, {900, 0, 0, 700, 0, 0}), (Shape{0, 0, 0, 0}));
}

TEST_F(Footprints, OneInRecycledMemoryIsChargedAsTheOthersWere) {
  EXPECT_EQ(charges(Footprint::Afterwards::recycled, {70, 70, 0, 900, 900, 900}), (Shape{70, 70, 70, 70, 70}));
}

TEST_F(Footprints, AProgramThatKeepsAllocatingRaisesNoChargePastTheCeiling) {
  EXPECT_EQ(charges(Footprint::Afterwards::recycled, {700, 600, 700}), (Shape{96, 96}));

  Footprint footprint(Footprint::Afterwards::freed);
  std::vector<device::Handle> others;
  for (int made = 0; made < 3; ++made) {
    std::ignore = footprint.make(budget, [&] {
      others.push_back(card.allocate(device::Memory::card, 50 * mebibyte));
      return card.allocate(device::Memory::card, 20 * mebibyte);
    });
    EXPECT_EQ(footprint.bytes(), 20 * mebibyte);
  }
}

TEST_F(Footprints, SpoiltFirstReadingsAreOutvoted) {
  Footprint footprint(Footprint::Afterwards::recycled, 128 * mebibyte);
  std::vector<device::Handle> held;
  held.push_back(footprint.make(budget, [&] { return card.allocate(device::Memory::card, 100 * mebibyte); }));
  EXPECT_EQ(footprint.bytes(), 100 * mebibyte);
  while (held.size() < 4) held.push_back(footprint.make(budget, [] { return device::Handle(); }));
  EXPECT_EQ(footprint.bytes(), 0);
}

TEST_F(Footprints, ACardWithRoomForOnlyOneGetsIt) {
  card.set_capacity(100 * mebibyte);
  Footprint footprint(Footprint::Afterwards::recycled, 128 * mebibyte);
  EXPECT_TRUE(footprint.make(budget, [&] { return card.allocate(device::Memory::card, 70 * mebibyte); }));
}

TEST_F(Footprints, OneThatCouldNotBeConfirmedOnAFullCardIsChargedOnceThereIsRoom) {
  Footprint footprint(Footprint::Afterwards::freed);
  const auto create = [&] { return card.allocate(device::Memory::card, 70 * mebibyte); };
  card.set_capacity(100 * mebibyte);
  const device::Handle first = footprint.make(budget, create);
  card.set_capacity(1000 * mebibyte);
  const device::Handle second = footprint.make(budget, create);
  EXPECT_EQ(budget.used(), 70 * mebibyte);
}

TEST(Budgets, AnEarmarkBindsOnlyItsThreadAndCountsOnlyItsCharges) {
  device::Budget budget(fresh_card(), 100);
  device::Handle others;
  const device::Handle earmarking = budget.earmark(30);
  std::thread([&] { others = budget.charge(60); }).join();
  device::Handle own = budget.charge(30);
  EXPECT_TRUE(fails<OutOfMemory>([&] { std::ignore = budget.charge(1); }, {"may have 30"}));
  own.reset();
  EXPECT_EQ(budget.earmarked(), 0);
}

struct Tenant {
  explicit Tenant(SimulatedCard& card, std::size_t limit = 0) : budget(card, limit) {}

  std::size_t take_lanes(std::size_t bytes) {
    while (lanes.size() < 16 && allowance.covers(lanes.size(), bytes)) lanes.push_back(budget.allocate(bytes));
    return lanes.size();
  }

  device::Budget budget;
  runtime::Allowance allowance{budget};
  std::vector<device::Handle> lanes;
};

TEST(Allowances, LaterModelsGetFewerLanesUntilEarlierOnesClose) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(384 * mebibyte);
  std::deque<Tenant> tenants;
  for (const std::size_t lanes : {16, 10, 7, 5, 3, 2, 2})
    EXPECT_EQ(tenants.emplace_back(card).take_lanes(mebibyte), lanes);
  EXPECT_EQ(Tenant(fresh_card()).take_lanes(mebibyte), 16);
  tenants.clear();
  EXPECT_EQ(Tenant(card).take_lanes(mebibyte), 16);
}

TEST(Allowances, ALimitAndOtherProgramsBothCount) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(384 * mebibyte);
  EXPECT_EQ(Tenant(card, 10 * mebibyte).take_lanes(mebibyte), 10);
  const device::Handle others = card.allocate(device::Memory::card, 376 * mebibyte);
  EXPECT_EQ(Tenant(card).take_lanes(mebibyte), 1);
}

}  // namespace
}  // namespace treadle::test
