#pragma once

#include <atomic>
#include <string>
#include <unordered_map>

#include "os/brief_mutex.hpp"

namespace treadle::runtime {

/// Counts the shapes that run without graphs, to find those that are worth capturing. Safe from any thread.
class Census {
 public:
  static constexpr int common_count = 32;
  static constexpr int most_captures = 32;

  [[nodiscard]] bool is_finished() const noexcept { return captures_ == most_captures; }
  /// True if the caller should capture this shape now, and then call `captured`. Never twice for one shape.
  [[nodiscard]] bool count(const std::string& key);
  void captured() noexcept { is_capturing_ = false; }

 private:
  os::BriefMutex mutex_;
  /// -1 for those that have had their turn.
  std::unordered_map<std::string, int> counts_;
  std::atomic<int> captures_{0};
  std::atomic<bool> is_capturing_{false};
};

}  // namespace treadle::runtime
