// The doors to this program's supervisors, one a card, which forked children inherit.
// One thread at a time for each card.
#pragma once

#include "os/descriptor.hpp"

namespace treadle::worker {

/// The cards' ordinals are below this. The CPU counts as card -1.
inline constexpr int most_cards = 64;

/// Hands a channel's far end to the card's worker, first starting a supervisor if there is none. Throws ModelError.
void pass_to_worker(int card, const os::Descriptor& socket, const os::Descriptor& memory);
/// Counts the open models on the card, those inherited and not yet used included. Safe from any thread.
void count_model(int card, int change);
/// Unless it has open models. The worker ends once no other process holds the door either.
void close_door(int card);

}  // namespace treadle::worker
