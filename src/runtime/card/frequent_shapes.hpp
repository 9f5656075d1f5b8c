#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace treadle::runtime {

/// Picks the first few shapes that keep coming, for a back end that can compile faster kernels for a shape at a cost.
/// Safe from any thread.
class FrequentShapes {
 public:
  enum class Standing : std::uint8_t {
    ordinary,
    /// Said once of a shape. It is ordinary from then on, unless whoever heard it calls `approve`.
    candidate,
    approved,
  };

  /// Counts one more batch of that shape.
  [[nodiscard]] Standing count(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = picked_.find(key); found != picked_.end()) return found->second;
    if (sightings_.size() == most_watched) sightings_.clear();
    if (picked_.size() == most_picked || ++sightings_[key] < enough_sightings) return Standing::ordinary;
    picked_[key] = Standing::ordinary;
    return Standing::candidate;
  }

  void approve(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    picked_[key] = Standing::approved;
  }

 private:
  static constexpr std::size_t most_picked = 64;
  static constexpr std::size_t most_watched = 1024;
  static constexpr int enough_sightings = 16;

  std::mutex mutex_;
  std::map<std::string, int> sightings_;
  std::map<std::string, Standing> picked_;
};

}  // namespace treadle::runtime
