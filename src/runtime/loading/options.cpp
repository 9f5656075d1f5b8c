#include "runtime/loading/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

int card_named(std::string_view device) {
  if (device == "cuda") return 0;
  constexpr std::string_view prefix = "cuda:";
  const std::string_view digits = device.substr(device.starts_with(prefix) ? prefix.size() : 0);
  int ordinal = -1;
  const char* const stop = std::from_chars(digits.data(), digits.data() + digits.size(), ordinal).ptr;
  if (stop == digits.data() + digits.size() && ordinal >= 0) return ordinal;
  throw InvalidInput(fmt::format(
      "the device '{}' is not one of 'auto', 'cpu', 'cuda' or 'cuda:N'; several must all be cards", device));
}

void check_limits(const LoadOptions& options) {
  constexpr int most_lanes = 256;
  constexpr std::int64_t most_rows = 16384;
  if (options.lanes < 0 || options.lanes > most_lanes)
    throw InvalidInput(fmt::format("lanes is {}, and may be 1 to {}", options.lanes, most_lanes));
  if (options.max_batch < 0 || options.max_batch > most_rows) {
    throw InvalidInput(fmt::format("max_batch is {}, and may be 1 to {}", options.max_batch, most_rows));
  }
  if (!options.precision.empty() && options.precision != "fp32" && options.precision != "fp16") {
    throw InvalidInput(fmt::format("precision is '{}', and may be 'fp32' or 'fp16'", options.precision));
  }
}

}  // namespace

Placement::Placement(const LoadOptions& options) {
  check_limits(options);
  const std::vector<std::string>& devices = options.devices;
  if (devices.empty()) throw InvalidInput("no device is named; give 'auto', 'cpu', or cards such as 'cuda:0'");
  if (devices == std::vector<std::string>{"cpu"}) return;
  automatic = devices == std::vector<std::string>{"auto"};
  for (const std::string& device : devices) {
    const int card = automatic ? 0 : card_named(device);
    if (std::ranges::contains(cards, card)) throw InvalidInput(fmt::format("cuda:{} is named twice", card));
    cards.push_back(card);
  }
}

void fit_options(const Signature& signature, LoadOptions& options) {
  // Also where the back end has no use for them, so that a program that runs on the CPU does not first fail on a card.
  auto ranges = options.shapes;
  for (const std::size_t input : signature.any_rank) ranges.erase(signature.inputs[input].name);
  std::ignore = Signature::of(signature.inputs, signature.outputs, ranges);
  for (const auto& [name, filler] : options.pad) std::ignore = position_of(signature.inputs, name, "input");
  if (const auto make_example = std::exchange(options.make_example, nullptr))
    options.example = make_example(signature.inputs);
}

}  // namespace treadle::runtime
