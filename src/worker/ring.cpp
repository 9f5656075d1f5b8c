#include "worker/ring.hpp"

#include <algorithm>
#include <cstring>

#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

void copy_in(Ring& ring, std::uint64_t position, const void* from, std::size_t size) {
  const std::size_t start = position % Ring::capacity;
  const std::size_t first = std::min(size, Ring::capacity - start);
  std::memcpy(&ring.bytes[start], from, first);
  std::memcpy(ring.bytes.data(), static_cast<const char*>(from) + first, size - first);
}

void copy_out(const Ring& ring, std::uint64_t position, void* to, std::size_t size) {
  const std::size_t start = position % Ring::capacity;
  const std::size_t first = std::min(size, Ring::capacity - start);
  std::memcpy(to, &ring.bytes[start], first);
  std::memcpy(static_cast<char*>(to) + first, ring.bytes.data(), size - first);
}

}  // namespace

bool Ring::write(std::string_view message) {
  const auto size = static_cast<std::uint32_t>(message.size());
  const std::uint64_t end = written;
  if (end - taken > capacity - sizeof size - size) return false;
  copy_in(*this, end, &size, sizeof size);
  copy_in(*this, end + sizeof size, message.data(), size);
  written = end + sizeof size + size;
  return true;
}

bool Ring::read(std::string& message) {
  const std::uint64_t start = taken;
  const std::uint64_t held = written - start;
  if (held == 0) return false;
  std::uint32_t size = 0;
  copy_out(*this, start, &size, sizeof size);
  if (held > capacity || size > Message::most_bytes || sizeof size + size > held)
    throw InvalidInput("the ring of messages is damaged");
  message.resize(size);
  copy_out(*this, start + sizeof size, message.data(), size);
  taken = start + sizeof size + size;
  return true;
}

}  // namespace treadle::worker
