#include "base/buffer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/failure.hpp"

namespace treadle::server {
namespace {

std::atomic<std::size_t> total_reserved{0};
std::size_t most_reserved = 0;

std::size_t counted(std::size_t reserved) { return reserved > Buffer::small ? reserved : 0; }

// Last in, first out, as that block is the warmest. Threads that have one live as long as the process.
struct Stock {
  static constexpr std::size_t most_bytes = std::size_t{32} << 20;

  std::span<char> take() {
    if (count == 0) return {};
    bytes -= blocks[--count].size();
    return blocks[count];
  }

  void give(std::span<char> block) {
    if (count == blocks.size() || bytes + block.size() > most_bytes) return std::free(block.data());
    bytes += block.size();
    blocks[count++] = block;
  }

  std::array<std::span<char>, 64> blocks;
  std::size_t count = 0;
  std::size_t bytes = 0;
};

thread_local Stock stock;

}  // namespace

void Buffer::limit_total(std::size_t bytes) { most_reserved = bytes; }

void Buffer::reserve(std::size_t total) {
  if (begin_ + total <= reserved_) return;
  if (begin_ > 0) {
    std::memmove(block_.data(), block_.data() + begin_, size());
    end_ -= begin_;
    begin_ = 0;
    if (total <= reserved_) return;
  }
  const std::size_t more = counted(total) - counted(reserved_);
  if (more > 0 && total_reserved.fetch_add(more) + more > most_reserved) {
    total_reserved -= more;
    refuse(Code::overloaded, "the requests being received fill the server's {} bytes for them", most_reserved);
  }
  if (block_.empty()) block_ = stock.take();
  if (block_.size() < total + padding) {
    void* larger = std::realloc(block_.data(), total + padding);
    if (larger == nullptr) {
      total_reserved -= more;
      throw std::bad_alloc();
    }
    block_ = {static_cast<char*>(larger), total + padding};
  }
  reserved_ = total;
}

void Buffer::reserve_towards(std::size_t total) {
  constexpr std::size_t first_step = std::size_t{1} << 20;
  if (total <= first_step || room().size() < small) reserve(std::min(total, std::max(first_step, 2 * size())));
}

void Buffer::append(std::string_view bytes) {
  if (room().size() < bytes.size()) reserve(size() + std::max(bytes.size(), size() / 2));
  bytes.copy(room().data(), bytes.size());
  filled(bytes.size());
}

void Buffer::consume(std::size_t bytes) noexcept {
  begin_ += bytes;
  if (empty()) clear();
}

void Buffer::trim() noexcept {
  const std::size_t needed = reserved_ + padding;
  if (block_.size() <= 2 * needed) return;
  if (void* smaller = std::realloc(block_.data(), needed)) block_ = {static_cast<char*>(smaller), needed};
}

void Buffer::clear() noexcept {
  if (!block_.empty()) stock.give(block_);
  if (counted(reserved_) > 0) total_reserved -= reserved_;
  block_ = {};
  begin_ = end_ = reserved_ = 0;
}

}  // namespace treadle::server
