#pragma once

#include <memory>
#include <string>

#include "runtime/card/card.hpp"
#include "runtime/replica.hpp"

namespace treadle::runtime {

/// A replica on a card. Shapes that were prepared replay graphs; any other is run by calling the back end, on lanes of
/// its own, so that a new shape never holds up a known one.
[[nodiscard]] std::unique_ptr<Replica> make_card_replica(Card& card, const backend::CardLoader& loader,
                                                         const std::string& name, const LoadOptions& options);

}  // namespace treadle::runtime
