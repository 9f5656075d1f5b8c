#pragma once

#include <string>
#include <vector>

namespace treadle::server {

struct CardReading {
  std::string uuid;
  double utilization;
  double watts;
  double used_bytes;
  double total_bytes;
};

/// From the driver's management library, which makes no CUDA context. Empty where there is none.
[[nodiscard]] std::vector<CardReading> read_cards();

}  // namespace treadle::server
