#include "vision/codecs/jpeg_scan.hpp"

#include <algorithm>
#include <cstring>
#include <string>

namespace treadle::vision {
namespace {

/// Some codes in a row, with the values that follow each.
struct alignas(4) Skip {
  /// 0 where there is no such code.
  std::uint8_t bits = 0;
  std::uint8_t coefficients = 0;
  bool ends_block = false;
  bool is_only_zeros = false;
};

/// Finds what comes next in a window of bits, whose first is the highest. One thread.
class SkipTable {
 public:
  /// False for a table with more codes than there is room for, or with values that are too long.
  bool use(const HuffmanTable& table, bool is_dc) {
    if (table == table_) return is_sound_;
    table_ = table;
    is_dc_ = is_dc;
    int code = 0;
    int symbols = 0;
    is_sound_ = true;
    for (int i = 0; i < 16; ++i, code *= 2) {
      offsets_[i] = symbols - code;
      code += table.counts[i];
      symbols += table.counts[i];
      limits_[i] = code;
      is_sound_ = is_sound_ && code < 2 << i && symbols <= 256;
    }
    for (int i = 0; is_sound_ && is_dc && i < symbols; ++i) is_sound_ = table.symbols[i] <= 11;
    for (std::uint64_t prefix = 0; is_sound_ && prefix < quick_.size(); ++prefix) {
      Skip& all = quick_[prefix] = {};
      while (!all.ends_block && all.bits < (is_dc ? 1 : quick_bits)) {
        const Skip next = one(prefix << (64 - quick_bits) << all.bits, quick_bits - all.bits);
        if (next.bits == 0) break;
        all.bits += next.bits;
        all.coefficients += next.coefficients;
        all.ends_block = next.ends_block;
      }
    }
    return is_sound_;
  }

  /// As many codes as the first few bits hold, which may be none.
  [[nodiscard]] Skip several(std::uint64_t window) const { return quick_[window >> (64 - quick_bits)]; }

  [[nodiscard]] Skip one(std::uint64_t window, int longest = 16) const {
    for (int length = 1; length <= longest; ++length) {
      const auto code = static_cast<int>(window >> (64 - length));
      if (code >= limits_[length - 1]) continue;
      const int symbol = table_.symbols[code + offsets_[length - 1]];
      const int value_bits = symbol % 16;
      const int zeros = symbol / 16;
      if (!is_dc_ && (value_bits > 10 || (value_bits == 0 && zeros % 15 != 0))) break;
      return {.bits = static_cast<std::uint8_t>(length + value_bits),
              .coefficients = static_cast<std::uint8_t>(symbol == 0 ? 0 : zeros + 1),
              .ends_block = symbol == 0,
              .is_only_zeros = value_bits == 0};
    }
    return {};
  }

 private:
  static constexpr int quick_bits = 12;

  HuffmanTable table_;
  bool is_dc_ = false;
  bool is_sound_ = false;
  std::array<int, 16> limits_{};
  std::array<int, 16> offsets_{};
  std::array<Skip, 1 << quick_bits> quick_{};
};

/// Reads a little past the bits that it gives. One thread.
class BitWindow {
 public:
  explicit BitWindow(const char* start) : start_(start), next_(start) {}

  /// At least 56 bits.
  std::uint64_t peek() {
    std::uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    bits_ |= __builtin_bswap64(word) >> held_;
    next_ += (63 - held_) / 8;
    held_ |= 56;
    return bits_;
  }

  void skip(unsigned bits) {
    bits_ <<= bits;
    held_ -= bits;
  }

  [[nodiscard]] std::size_t position() const { return 8 * (next_ - start_) - held_; }

 private:
  const char* start_;
  const char* next_;
  std::uint64_t bits_ = 0;
  unsigned held_ = 0;
};

bool skip_block(BitWindow& bits, const SkipTable& dc, const SkipTable& ac) {
  Skip next = dc.several(bits.peek());
  if (next.bits == 0) next = dc.one(bits.peek());
  if (next.bits == 0) return false;
  bits.skip(next.bits);
  int left = 63;
  do {
    const std::uint64_t window = bits.peek();
    next = ac.several(window);
    if (next.bits == 0 || next.coefficients >= left) [[unlikely]] {
      next = ac.one(window);
      if (next.bits == 0 || next.coefficients + (next.is_only_zeros ? 1 : 0) > left) return false;
      next.ends_block |= next.coefficients == left;
    }
    bits.skip(next.bits);
    left -= next.coefficients;
  } while (!next.ends_block);
  return true;
}

// Moves the data before the next marker into `plain`, without its stuffed zeros. Returns that marker, or 0 for none.
int take_until_marker(std::string_view& data, std::string& plain) {
  plain.clear();
  for (std::size_t at = 0; (at = data.find('\xFF')) != std::string_view::npos && at + 1 < data.size();) {
    const auto marker = static_cast<unsigned char>(data[at + 1]);
    plain.append(data.substr(0, marker == 0 ? at + 1 : at));
    data.remove_prefix(at + 2);
    if (marker != 0) return marker;
  }
  return 0;
}

}  // namespace

std::size_t length_of_whole_scan(std::string_view data, const ScanLayout& layout) {
  constexpr int first_restart = 0xD0;
  constexpr int end_of_image = 0xD9;
  // More than any one block can take.
  constexpr std::size_t slack = 256;
  // Most files have the same tables.
  thread_local std::vector<SkipTable> kept(4);
  SkipTable* const dc = kept.data();
  SkipTable* const ac = dc + 2;
  for (const auto [dc_table, ac_table] : layout.unit) {
    if (!dc[dc_table].use(layout.dc_tables[dc_table], true) || !ac[ac_table].use(layout.ac_tables[ac_table], false))
      return 0;
  }
  std::string_view rest = data;
  std::string plain;
  plain.reserve(data.size() + slack);
  for (std::size_t left = layout.units, interval = 0; left > 0; ++interval) {
    const std::size_t units = std::min(left, layout.units_between_restarts != 0 ? layout.units_between_restarts : left);
    left -= units;
    if (take_until_marker(rest, plain) != (left == 0 ? end_of_image : first_restart + static_cast<int>(interval % 8)))
      return 0;
    const std::size_t length = 8 * plain.size();
    plain.append(slack, '\0');
    BitWindow bits(plain.data());
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (const auto [dc_table, ac_table] : layout.unit) {
        if (!skip_block(bits, dc[dc_table], ac[ac_table]) || bits.position() > length) return 0;
      }
    }
    if (left > 0 && bits.position() + 8 <= length) return 0;
  }
  return data.size() - rest.size();
}

}  // namespace treadle::vision
