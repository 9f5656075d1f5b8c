#include "device/budget.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::device {

Handle Budget::charge(std::size_t bytes) {
  const std::size_t marked = earmarking_thread_ == std::this_thread::get_id() ? bytes : 0;
  if (marked > 0 && earmarked_ + marked > most_earmarked_) {
    throw OutOfMemory(
        fmt::format("graphs need {} more bytes on the card, and hold {}; under this limit they may have {}", bytes,
                    earmarked_.load(), most_earmarked_),
        bytes);
  }
  std::size_t before = used_;
  do {
    if (limit_ != 0 && before + bytes > limit_) {
      throw OutOfMemory(fmt::format("the model needs {} more bytes on the card, and holds {} of its limit of {}", bytes,
                                    before, limit_),
                        bytes);
    }
  } while (!used_.compare_exchange_weak(before, before + bytes));
  earmarked_ += marked;
  return {this, [bytes, marked](Budget* budget) {
            budget->earmarked_ -= marked;
            budget->used_ -= bytes;
          }};
}

Handle Budget::allocate(std::size_t bytes) {
  Handle charged = charge(bytes);
  const auto both =
      std::make_shared<std::pair<Handle, Handle>>(std::move(charged), device_.allocate(Memory::card, bytes));
  return {both, both->second.get()};
}

Handle Budget::earmark(std::size_t most) {
  most_earmarked_ = most;
  earmarking_thread_ = std::this_thread::get_id();
  return {this, [](Budget* budget) { budget->earmarking_thread_ = std::thread::id(); }};
}

const Handle& GrowingBuffer::at_least(std::size_t bytes) {
  if (memory_ && bytes <= bytes_) return memory_;
  // Room to spare keeps slowly rising sizes from reallocating each time.
  const std::size_t roomy = aligned(std::max(bytes, std::exchange(bytes_, 0) * 5 / 4));
  memory_.reset();
  try {
    memory_ = budget_.allocate(roomy);
    bytes_ = roomy;
  } catch (const OutOfMemory&) {
    memory_ = budget_.allocate(aligned(bytes));
    bytes_ = aligned(bytes);
  }
  return memory_;
}

}  // namespace treadle::device
