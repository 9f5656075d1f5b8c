// Finds a picture's boxes wherever the model's outputs are. Every function is safe from any thread.
#pragma once

#include <vector>

#include "vision/boxes.hpp"

namespace treadle::runtime {
class Card;
}

namespace treadle::vision {

/// The survivors, best first, as `report` writes them.
[[nodiscard]] std::vector<float> search_on_host(const Search& search);
/// The same, from outputs on a card. Waits for the stream.
[[nodiscard]] std::vector<float> search_on_card(const Search& search, runtime::Card& card, void* stream);

}  // namespace treadle::vision
