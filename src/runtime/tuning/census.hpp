#pragma once

#include <atomic>
#include <string>
#include <unordered_map>

#include "os/brief_mutex.hpp"

namespace treadle::runtime {

/// Counts shapes, to find the few that come often enough to be worth graphs or kernels of their own.
/// Safe from any thread.
class Census {
 public:
  static constexpr int common_count = 32;
  static constexpr int most_picked = 32;

  [[nodiscard]] bool is_finished() const noexcept { return picked_ == most_picked; }
  /// True if the caller should prepare this shape now, and then call `prepared`. Never twice for one shape, and for
  /// one at a time.
  [[nodiscard]] bool count(const std::string& key);
  void prepared() noexcept { is_preparing_ = false; }

  /// Records that a shape which `count` picked has turned out well.
  void approve(const std::string& key);
  [[nodiscard]] bool is_approved(const std::string& key) const;

 private:
  /// In place of a count.
  static constexpr int picked = -1;
  static constexpr int approved = -2;

  mutable os::BriefMutex mutex_;
  std::unordered_map<std::string, int> counts_;
  std::atomic<int> picked_{0};
  std::atomic<bool> is_preparing_{false};
};

}  // namespace treadle::runtime
