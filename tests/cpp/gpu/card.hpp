#pragma once

#include <gtest/gtest.h>

#include "runtime/card/card.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {

/// The command that runs this program on the same kind of card.
inline std::vector<std::string> own_command;

/// Skips its test where there is no card.
struct FirstCard : testing::Test {
  void SetUp() override {
    try {
      card = &runtime::Card::get(0).device();
    } catch (const ModelError& error) {
      GTEST_SKIP() << error.what();
    }
    stream = card->create_stream(0);
  }

  /// Pinned memory holding `bytes`, or card memory that will once the stream gets there.
  device::Handle place(device::Memory memory, std::string_view bytes) {
    device::Handle pinned = card->allocate(device::Memory::pinned, bytes.size() + 1);
    bytes.copy(static_cast<char*>(pinned.get()), bytes.size());
    if (memory == device::Memory::pinned) return pinned;
    device::Handle there = card->allocate(device::Memory::card, bytes.size() + 1);
    card->transfer(there.get(), pinned.get(), bytes.size(), stream.get());
    sources.push_back(std::move(pinned));
    return there;
  }

  std::string fetch(const void* memory, std::size_t bytes) {
    const device::Handle pinned = card->allocate(device::Memory::pinned, bytes + 1);
    const Shape shape{static_cast<std::int64_t>(bytes)};
    card->copy_tensor({pinned.get(), DType::uint8, shape}, {memory, DType::uint8, shape}, stream.get());
    card->drain(stream.get());
    return {static_cast<const char*>(pinned.get()), bytes};
  }

  device::Device* card = nullptr;
  device::Handle stream;
  std::vector<device::Handle> sources;
};

}  // namespace treadle::test
