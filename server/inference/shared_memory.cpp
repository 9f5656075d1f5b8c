#include "inference/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/failure.hpp"

namespace treadle::server {
namespace {

bool lies_within(std::uint64_t offset, std::uint64_t size, std::uint64_t total) {
  return offset <= total && size <= total - offset;
}

}  // namespace

void SharedMemory::add(const std::string& name, const std::string& key, std::uint64_t offset, std::uint64_t size) {
  constexpr std::size_t most_regions = 4096;
  if (name.empty()) refuse(Code::invalid, "a shared memory region needs a name");
  Descriptor file(::shm_open(key.c_str(), O_RDWR | O_NONBLOCK, 0));
  struct stat facts{};
  if (file.get() < 0 || ::fstat(file.get(), &facts) != 0) {
    refuse(Code::invalid, "cannot open the shared memory '{}': {}", key, std::generic_category().message(errno));
  }
  if (!lies_within(offset, size, facts.st_size)) {
    refuse(Code::invalid, "{} bytes at offset {} do not lie within the {} of '{}'", size, offset, facts.st_size, key);
  }
  const std::scoped_lock lock(mutex_);
  if (regions_.contains(name)) refuse(Code::exists, "shared memory region '{}' already in manager", name);
  if (regions_.size() == most_regions) refuse(Code::overloaded, "{} regions are registered already", most_regions);
  regions_[name] = std::make_shared<const Region>(Region{name, key, offset, size, std::move(file)});
}

void SharedMemory::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(regions_, [&](const auto& entry) { return name.empty() || entry.first == name; });
}

std::vector<std::shared_ptr<const SharedMemory::Region>> SharedMemory::list(const std::string& name) const {
  if (!name.empty()) return {holding({name})};
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Region>> all;
  all.reserve(regions_.size());
  for (const auto& [key, region] : regions_) all.push_back(region);
  return all;
}

std::shared_ptr<const SharedMemory::Region> SharedMemory::holding(const SharedSpan& span) const {
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(span.region);
  if (found == regions_.end()) refuse(Code::not_found, "Unable to find shared memory region: '{}'", span.region);
  if (!lies_within(span.offset, span.size, found->second->size)) {
    refuse(Code::invalid, "{} bytes at offset {} do not lie within the {} of region '{}'", span.size, span.offset,
           found->second->size, span.region);
  }
  return found->second;
}

void SharedMemory::read(const SharedSpan& span, Buffer& into) const {
  const auto region = holding(span);
  into.reserve(span.size);
  if (::pread(region->file.get(), into.room().data(), span.size, region->offset + span.offset) !=
      static_cast<ssize_t>(span.size)) {
    refuse(Code::invalid, "region '{}' has shrunk since it was registered", span.region);
  }
  into.filled(span.size);
}

void SharedMemory::write(const SharedSpan& span, std::string_view data) const {
  const auto region = holding(span);
  if (data.size() > span.size) {
    refuse(Code::invalid, "an output of {} bytes was given {} of region '{}'", data.size(), span.size, span.region);
  }
  if (::pwrite(region->file.get(), data.data(), data.size(), region->offset + span.offset) !=
      static_cast<ssize_t>(data.size())) {
    refuse(Code::internal, "cannot write to region '{}'", span.region);
  }
}

}  // namespace treadle::server
