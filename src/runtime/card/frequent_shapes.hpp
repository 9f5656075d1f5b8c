#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

namespace treadle::runtime {

/// Picks the first few shapes that keep coming, for a back end that can compile faster kernels for a shape at a cost.
/// Safe from any thread.
class FrequentShapes {
 public:
  /// Counts one more batch of that shape, and says whether it is one of the few.
  [[nodiscard]] bool count(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (frequent_.size() == most_frequent || frequent_.contains(key)) return frequent_.contains(key);
    if (sightings_.size() == most_watched) sightings_.clear();
    if (++sightings_[key] < enough_sightings) return false;
    frequent_.insert(key);
    return true;
  }

 private:
  static constexpr std::size_t most_frequent = 64;
  static constexpr std::size_t most_watched = 1024;
  static constexpr int enough_sightings = 16;

  std::mutex mutex_;
  std::map<std::string, int> sightings_;
  std::set<std::string> frequent_;
};

}  // namespace treadle::runtime
