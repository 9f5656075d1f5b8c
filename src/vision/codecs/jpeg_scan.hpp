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
  std::vector<std::uint8_t> symbols;
};

/// What a baseline JPEG's one scan should hold.
struct ScanLayout {
  struct Tables {
    HuffmanTable dc;
    HuffmanTable ac;
  };

  /// For brightness, and then for colour unless the picture is grey.
  std::vector<Tables> tables;
  /// Which tables each block of a unit has. The scan repeats the unit.
  std::vector<int> unit;
  std::size_t units = 0;
  /// 0 for no restart markers.
  std::size_t units_between_restarts = 0;
};

/// The length of a scan's data with its end marker, or 0 unless every block is there and well formed.
/// Decoding hardware reports no damage, and leaves the blocks that a file lacks as they were in the picture before.
/// This follows the codes without working out their values, in a tenth of a decode's time. Safe from any thread.
[[nodiscard]] std::size_t length_of_whole_scan(std::string_view data, const ScanLayout& layout);

}  // namespace treadle::vision
