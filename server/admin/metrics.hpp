#pragma once

#include <string>
#include <vector>

#include "models/served_model.hpp"

namespace treadle::server {

/// One model's totals, as Triton counts them.
struct Figures {
  Stats stats;
  std::uint64_t successes = 0;
  /// Both are summed over requests.
  double request_seconds = 0;
  double compute_seconds = 0;
};

/// These ask the models' workers, and so may wait. For one thread.
[[nodiscard]] Figures figures_of(const ServedModel& served);
[[nodiscard]] std::string prometheus_text(const std::vector<Served>& models);

}  // namespace treadle::server
