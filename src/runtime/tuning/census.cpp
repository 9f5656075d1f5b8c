#include "runtime/tuning/census.hpp"

#include <mutex>

namespace treadle::runtime {

bool Census::count(const std::string& key) {
  constexpr std::size_t most_keys = 1024;
  const std::scoped_lock lock(mutex_);
  // A shape that is common gets there again before the table next fills.
  if (counts_.size() == most_keys) std::erase_if(counts_, [](const auto& entry) { return entry.second >= 0; });
  int& count = counts_[key];
  if (count >= 0 && count < common_count) ++count;
  if (count < common_count || is_finished() || is_preparing_.exchange(true)) return false;
  count = picked;
  ++picked_;
  return true;
}

void Census::approve(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  counts_[key] = approved;
}

bool Census::is_approved(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = counts_.find(key);
  return found != counts_.end() && found->second == approved;
}

}  // namespace treadle::runtime
