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

[[noreturn]] void throw_damaged() { throw InvalidInput("the ring of messages is damaged"); }

}  // namespace

bool Ring::write(std::string_view message) {
  const auto size = static_cast<std::uint32_t>(message.size());
  const std::uint64_t end = written;
  const auto fits = [&](std::uint64_t start) { return end - start <= capacity - sizeof size - size; };
  if (!fits(taken_seen)) taken_seen = taken.load();
  if (!fits(taken_seen)) return false;
  copy_in(*this, end, &size, sizeof size);
  copy_in(*this, end + sizeof size, message.data(), size);
  written = end + sizeof size + size;
  return true;
}

bool Ring::read(std::string& messages) {
  const std::uint64_t start = taken;
  const std::uint64_t held = written - start;
  if (held == 0) return false;
  if (held > capacity) throw_damaged();
  messages.resize(held);
  copy_out(*this, start, messages.data(), held);
  taken = start + held;
  return true;
}

std::string_view Ring::next_in(std::string_view& messages) {
  std::uint32_t size = 0;
  messages.copy(reinterpret_cast<char*>(&size), sizeof size);
  if (size > Message::most_bytes || sizeof size + size > messages.size()) throw_damaged();
  const std::string_view message = messages.substr(sizeof size, size);
  messages.remove_prefix(sizeof size + size);
  return message;
}

}  // namespace treadle::worker
