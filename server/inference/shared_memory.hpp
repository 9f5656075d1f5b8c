#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "inference/request.hpp"

namespace treadle::server {

/// Clients' regions of POSIX shared memory. They are read and written as files and never mapped, so that a client that
/// shrinks one gets an error, where a mapping would end the server. Safe from any thread.
class SharedMemory {
 public:
  struct Region {
    std::string name;
    std::string key;
    std::uint64_t offset;
    std::uint64_t size;
    Descriptor file;
  };

  void add(const std::string& name, const std::string& key, std::uint64_t offset, std::uint64_t size);
  /// For these two, an empty name means all.
  void remove(const std::string& name);
  [[nodiscard]] std::vector<std::shared_ptr<const Region>> list(const std::string& name) const;

  /// Throws a Failure unless the span lies within a region.
  [[nodiscard]] std::shared_ptr<const Region> holding(const SharedSpan& span) const;
  void read(const SharedSpan& span, Buffer& into) const;
  void write(const SharedSpan& span, std::string_view data) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>> regions_;
};

}  // namespace treadle::server
