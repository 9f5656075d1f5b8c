// Pools and budgets of card memory.
#include "device/pool.hpp"
#include "device/budget.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

using device::Handle;
using device::Memory;

TEST(Pool, BlocksAreAlignedAndNeverOverlap) {
  device::Pool pool(fresh_card(), Memory::card);
  in_parallel(4, [&](int thread) {
    std::mt19937 random(thread);
    std::vector<std::pair<Handle, std::string>> held(8);
    for (int round = 0; round < 500; ++round) {
      auto& [block, content] = held[random() % held.size()];
      ASSERT_TRUE(!block || std::memcmp(block.get(), content.data(), content.size()) == 0);
      content.assign(random() % 3000, static_cast<char>(random()));
      block = pool.allocate(content.size());
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block.get()) % 256, 0);
      std::memcpy(block.get(), content.data(), content.size());
    }
  });
}

TEST(Pool, BlocksGivenBackInAnyOrderMergeIntoTheirSlab) {
  device::Pool pool(fresh_card(), Memory::pinned);
  std::vector<Handle> blocks;
  for (int i = 0; i < 100; ++i) blocks.push_back(pool.allocate(1000 * i));
  std::ranges::shuffle(blocks, std::mt19937(1));
  blocks.resize(1);
  pool.trim();
  EXPECT_GT(pool.reserved(), 0);
  blocks.clear();
  pool.trim();
  EXPECT_EQ(pool.reserved(), 0);
}

TEST(Pool, ItsSizeFollowsTheLargestBlockAndNotTheVarietyOfSizes) {
  device::Pool pool(fresh_card(), Memory::card);
  for (std::size_t mebibytes = 1; mebibytes <= 20; ++mebibytes) std::ignore = pool.allocate(mebibytes << 20);
  EXPECT_EQ(pool.reserved(), 20 << 20);
}

TEST(Pool, SmallBlocksThatCameBackServeAnyOtherSizeBeforeItGrows) {
  device::Pool pool(fresh_card(), Memory::card);
  for (const std::size_t bytes : {256, 3072, 16128, 3 << 20, 512}) {
    std::vector<Handle> blocks((3 << 20) / bytes);
    for (Handle& block : blocks) block = pool.allocate(bytes);
    EXPECT_EQ(pool.reserved(), 4 << 20) << bytes;
  }
}

TEST(Pool, ARefusalLeavesItUsable) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(8 << 20);
  device::Pool pool(card, Memory::card);
  EXPECT_TRUE(fails<OutOfMemory>([&] { std::ignore = pool.allocate(9 << 20); }));
  EXPECT_TRUE(pool.allocate(1 << 20));
}

TEST(Pool, ANearlyFullCardStillGivesABlockThatFits) {
  SimulatedCard& card = fresh_card();
  card.set_capacity(1 << 20);
  device::Pool pool(card, Memory::card);
  EXPECT_TRUE(pool.allocate(1000));
}

TEST(Budget, RefusesPastItsLimitAndForgetsWhatWasGivenBack) {
  device::Budget budget(fresh_card(), 1000);
  Handle first = budget.allocate(600);
  EXPECT_TRUE(fails<OutOfMemory>([&] { std::ignore = budget.charge(500); }, {"500", "600", "1000"}));
  first.reset();
  EXPECT_EQ(budget.used(), 0);
}

TEST(Budget, AGrowingBufferLeavesOldMemoryToWhoeverHoldsIt) {
  SimulatedCard& card = fresh_card();
  device::Budget budget(card, 0);
  device::GrowingBuffer buffer(budget);
  const Handle old = buffer.at_least(1000);
  EXPECT_EQ(buffer.at_least(500), old);
  EXPECT_TRUE(card.holds(Memory::card, buffer.at_least(5000).get(), 5000));
  EXPECT_TRUE(card.holds(Memory::card, old.get(), 1000));
}

}  // namespace
}  // namespace treadle::test
