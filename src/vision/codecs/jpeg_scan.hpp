#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace treadle::vision {

/// As a JPEG file gives it.
struct HuffmanTable {
  /// How many codes have each length from 1 to 16.
  std::array<std::uint8_t, 16> counts{};
  std::array<std::uint8_t, 256> symbols{};

  bool operator==(const HuffmanTable&) const = default;
};

/// What a baseline JPEG's one scan should hold.
struct ScanLayout {
  struct Block {
    int dc_table;
    int ac_table;
  };

  std::array<HuffmanTable, 2> dc_tables;
  std::array<HuffmanTable, 2> ac_tables;
  /// The blocks of one unit, which the scan repeats.
  std::vector<Block> unit;
  std::size_t units = 0;
  /// 0 for no restart markers.
  std::size_t units_between_restarts = 0;
};

/// The length of a scan's data with its end marker, or 0 unless every block is there and well formed.
/// Decoding hardware reports no damage, and leaves the blocks that a file lacks as they were in the picture before.
/// This follows the codes without working out their values, in about a tenth of a decode's time. Safe from any
/// thread.
[[nodiscard]] std::size_t length_of_whole_scan(std::string_view data, const ScanLayout& layout);

}  // namespace treadle::vision
