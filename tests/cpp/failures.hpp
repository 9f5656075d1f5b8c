// Fails each allocation and each call of a scenario in turn. One test at a time.
#pragma once

#include "sabotage.hpp"
#include "support.hpp"

namespace treadle::test {

using standin::Spared;
using standin::Trouble;

/// Runs `scenario` once for each place where `trouble` can strike it, and `afterwards`, undisturbed, each time.
/// $TREADLE_TEST_VISITS says how many of the visits to each call stack are failed, for a longer search.
void fail_each(Trouble trouble, const std::function<void()>& scenario, const std::function<void()>& afterwards);

/// Whether `body` ran to its end. It may throw only one of Treadle's errors, and only once something has been failed.
bool survives(const std::function<void()>& body);

/// A fresh card, so full that the pools ask it for each block, and so each can be failed.
[[nodiscard]] SimulatedCard& crowded_card();
/// Whether the card's memory comes down to `bytes`, once the pools have given back what they do not use.
[[nodiscard]] bool comes_to_hold(SimulatedCard& card, std::size_t bytes);

}  // namespace treadle::test
