// Each code says where the next one starts, so one walk through them leaves most of a core idle. Several go at once,
// from points along the data. One that starts on a guess soon falls into step with the real codes, and its work counts
// only if the walk from the very start arrives exactly where it began to count.
#include "vision/codecs/jpeg_scan.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <span>
#include <string>

namespace treadle::vision {
namespace {

constexpr unsigned block_size = 64;
constexpr int quick_bits = 11;

/// Some codes in a row within one block, with the values that follow each.
struct alignas(4) Skip {
  std::uint8_t bits = 0;
  std::uint8_t coefficients = 0;
  /// 1 and `block_size - 1` if they end the block, and otherwise 0.
  std::uint8_t ends_block = 0;
  std::uint8_t rest_of_block = 0;
};

/// A Huffman table's codes, shortest first. A plain value.
class Codes {
 public:
  Codes(const HuffmanTable& table, bool is_dc) : table_(table), is_dc_(is_dc) {
    for (int i = 0, code = 0, symbols = 0; i < 16; ++i, code *= 2) {
      offsets_[i] = symbols - code;
      limits_[i] = code += table.counts[i];
      symbols += table.counts[i];
      is_sound_ = is_sound_ && code < 2 << i;
    }
    // Hardware has room for just as many symbols as the standard has.
    is_sound_ = is_sound_ && table.symbols.size() <= (is_dc ? 12U : 162U) &&
                std::ranges::all_of(table.symbols, [&](int symbol) { return !is_dc || symbol <= 11; });
  }

  /// False for a table with more codes than there is room for, or with values that are too long.
  [[nodiscard]] bool is_sound() const { return is_sound_; }

  /// The code that starts at the highest bit, if the block has room for it. Otherwise, a skip of no bits.
  [[nodiscard]] Skip first_in(std::uint64_t window, unsigned room) const {
    for (int length = 1; length <= 16; ++length) {
      const auto code = static_cast<int>(window >> (64 - length));
      if (code >= limits_[length - 1]) continue;
      const Skip skip = skip_for(code, length);
      const bool needs_another = skip.bits == length && skip.ends_block == 0;
      return skip.coefficients + (needs_another ? 1U : 0U) <= room ? skip : Skip{};
    }
    return {};
  }

  /// For each window of `width` bits that starts with a code: that code, and what `rests` has for the bits after it.
  void fill(Skip* skips, int width, const Skip* rests) const {
    for (int length = 1; length <= width; ++length) {
      for (int code = limits_[length - 1] - table_.counts[length - 1]; code < limits_[length - 1]; ++code) {
        const Skip own = skip_for(code, length);
        if (own.bits == 0) continue;
        const int rest_windows = own.ends_block != 0 ? 1 : 1 << std::max(0, width - own.bits);
        Skip* const windows = skips + (code << (width - length));
        for (int i = 0; i < 1 << (width - length); ++i) {
          const Skip rest = rests[rest_windows + (i & (rest_windows - 1))];
          // No field can overflow into the next.
          windows[i] = std::bit_cast<Skip>(std::bit_cast<std::uint32_t>(own) + std::bit_cast<std::uint32_t>(rest));
        }
      }
    }
  }

 private:
  [[nodiscard]] Skip skip_for(int code, int length) const {
    const int symbol = table_.symbols[code + offsets_[length - 1]];
    const int value_bits = symbol % 16;
    const int zeros = symbol / 16;
    const auto bits = static_cast<std::uint8_t>(length + value_bits);
    if (!is_dc_ && symbol == 0) return {bits, 0, 1, block_size - 1};
    if (!is_dc_ && (value_bits > 10 || (value_bits == 0 && zeros != 15))) return {};
    return {bits, static_cast<std::uint8_t>(zeros + 1)};
  }

  const HuffmanTable& table_;
  bool is_dc_;
  bool is_sound_ = true;
  std::array<int, 16> limits_{};
  std::array<int, 16> offsets_{};
};

/// As many of a block's codes as each window of `quick_bits` holds. Constant once made.
struct BlockTables {
  explicit BlockTables(const ScanLayout::Tables& tables) : dc(tables.dc, true), ac(tables.ac, false) {
    if (!dc.is_sound() || !ac.is_sound()) return;
    // No block has room for this, so a window that holds no whole code takes the slow way.
    at_start.fill({.coefficients = block_size});
    std::fill(within.begin() + at_start.size(), within.end(), at_start.front());
    for (int width = 1; width <= quick_bits; ++width) ac.fill(&within[1 << width], width, within.data());
    dc.fill(at_start.data(), quick_bits, within.data());
  }

  Codes dc;
  Codes ac;
  std::array<Skip, 1 << quick_bits> at_start{};
  /// The windows of each width start at 2 to that power.
  std::array<Skip, 2 << quick_bits> within{};
};

/// The start or the rest of one of a unit's blocks.
struct Stage {
  const Skip* skips;
  /// By whether the block has ended.
  std::array<const Stage*, 2> next;
  const Codes* codes;
};

/// How far a walk has come.
struct Progress {
  /// What a code that makes no sense adds to `coefficients`: more than any picture has.
  static constexpr std::uint64_t fault = std::uint64_t{1} << 40;

  [[nodiscard]] bool is_in_step_with(const Progress& other) const {
    return bit == other.bit && stage == other.stage && coefficients % block_size == other.coefficients % block_size;
  }

  std::size_t bit;
  const Stage* stage;
  std::uint64_t coefficients = 0;
};

// Reads 8 bytes. The block's end takes no branch, as none could be predicted.
[[gnu::always_inline]] inline void step(Progress& at, const char* data) {
  std::uint64_t window = 0;
  std::memcpy(&window, data + at.bit / 8, sizeof(window));
  window = std::byteswap(window) << at.bit % 8;
  const Skip& skip = at.stage->skips[window >> (64 - quick_bits)];
  const std::uint64_t after = at.coefficients + skip.coefficients;
  if ((after ^ at.coefficients) < block_size) [[likely]] {
    at = {at.bit + skip.bits, at.stage->next[skip.ends_block], (after | skip.rest_of_block) + skip.ends_block};
    return;
  }
  const Skip one = at.stage->codes->first_in(window, block_size - at.coefficients % block_size);
  at.coefficients = ((at.coefficients + one.coefficients) | one.rest_of_block) + one.ends_block;
  at.stage = at.stage->next[at.coefficients % block_size == 0 ? 1 : 0];
  at.bit += one.bits != 0 ? one.bits : 32;
  if (one.bits == 0) at.coefficients = (at.coefficients | (block_size - 1)) + 1 + Progress::fault;
}

/// A stretch of the data, to be walked by itself.
struct Leg {
  Progress from;
  Progress to;
  /// The bit at or after which it stops.
  std::size_t limit;
};

void walk_legs(std::span<Leg> legs, const char* data) {
  std::array<Leg*, 4> walking{};
  for (auto waiting = legs.begin();;) {
    for (Leg*& leg : walking) {
      while ((leg == nullptr || leg->to.bit >= leg->limit) && waiting != legs.end()) leg = &*waiting++;
    }
    if (std::ranges::any_of(walking, [](const Leg* leg) { return leg == nullptr || leg->to.bit >= leg->limit; })) break;
    Progress a = walking[0]->to;
    Progress b = walking[1]->to;
    Progress c = walking[2]->to;
    Progress d = walking[3]->to;
    const std::array limits{walking[0]->limit, walking[1]->limit, walking[2]->limit, walking[3]->limit};
    while (a.bit < limits[0] && b.bit < limits[1] && c.bit < limits[2] && d.bit < limits[3]) {
      step(a, data);
      step(b, data);
      step(c, data);
      step(d, data);
    }
    walking[0]->to = a;
    walking[1]->to = b;
    walking[2]->to = c;
    walking[3]->to = d;
  }
  for (Leg& leg : legs) {
    Progress at = leg.to;
    while (at.bit < leg.limit) step(at, data);
    leg.to = at;
  }
}

// Each interval's legs, walked. `bounds` are the bits at which the intervals start and end.
std::vector<Leg> survey(const char* data, std::span<const std::size_t> bounds, const Stage* first) {
  constexpr std::size_t run_up = 4096;
  constexpr std::size_t padding = 7;
  // Of about 16 KB, so that one which is not in step wastes little, and in fours, so that none is left to go alone.
  const std::size_t longest = std::max(bounds.back() / (4 * (1 + bounds.back() / (128 * run_up))) + 1, 4 * run_up);
  std::vector<Leg> legs;
  std::vector<std::size_t> ends;
  for (std::size_t i = 0; i + 1 < bounds.size(); ++i) {
    for (std::size_t start = bounds[i]; start < bounds[i + 1]; start += longest) {
      legs.push_back({.to = {start == bounds[i] ? start : start - run_up, first}, .limit = start});
      ends.push_back(std::min(start + longest, bounds[i + 1] - padding));
    }
  }
  walk_legs(legs, data);
  for (std::size_t i = 0; i < legs.size(); ++i) legs[i] = {legs[i].to, legs[i].to, ends[i]};
  walk_legs(legs, data);
  return legs;
}

// Adds the data before the next marker to `plain`, without its stuffed zeros. Returns that marker, or 0 for none.
int take_until_marker(std::string_view& data, std::string& plain) {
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
  const std::deque<BlockTables> tables(layout.tables.begin(), layout.tables.end());
  std::vector<Stage> stages(2 * layout.unit.size());
  for (std::size_t i = 0; i < stages.size(); i += 2) {
    const BlockTables& own = tables[layout.unit[i / 2]];
    if (!own.dc.is_sound() || !own.ac.is_sound()) return 0;
    const std::array<const Stage*, 2> next{&stages[i + 1], &stages[(i + 2) % stages.size()]};
    stages[i] = {own.at_start.data(), next, &own.dc};
    stages[i + 1] = {&own.within[1 << quick_bits], next, &own.ac};
  }

  const std::size_t interval = layout.units_between_restarts != 0 ? layout.units_between_restarts : layout.units;
  std::string_view rest = data;
  std::string plain;
  plain.reserve(data.size() + sizeof(std::uint64_t));
  std::vector<std::size_t> bounds{0};
  for (std::size_t i = 0; i * interval < layout.units; ++i) {
    const int marker = (i + 1) * interval < layout.units ? first_restart + static_cast<int>(i % 8) : end_of_image;
    if (take_until_marker(rest, plain) != marker) return 0;
    bounds.push_back(8 * plain.size());
  }
  plain.append(sizeof(std::uint64_t), '\0');

  const std::vector<Leg> legs = survey(plain.data(), bounds, stages.data());
  auto leg = legs.begin();
  for (std::size_t i = 0; i + 1 < bounds.size(); ++i) {
    const std::uint64_t wanted = std::min(interval, layout.units - i * interval) * layout.unit.size() * block_size;
    Progress at{bounds[i], stages.data()};
    while (at.coefficients < wanted && at.bit < bounds[i + 1]) {
      if (leg == legs.end() || leg->from.bit > at.bit) {
        step(at, plain.data());
        continue;
      }
      const std::uint64_t after = at.coefficients + (leg->to.coefficients - leg->from.coefficients);
      if (leg->from.is_in_step_with(at) && after <= wanted) at = {leg->to.bit, leg->to.stage, after};
      ++leg;
    }
    const bool has_spare_bytes = i + 2 < bounds.size() && at.bit + 8 <= bounds[i + 1];
    if (at.coefficients != wanted || at.bit > bounds[i + 1] || has_spare_bytes) return 0;
  }
  return data.size() - rest.size();
}

}  // namespace treadle::vision
