// Runs a target with no fuzzer: its samples, and seeded mutations of them.
#include <random>

#include "target.hpp"

namespace {

// In a block of its own size, so that AddressSanitizer sees a read past the end.
void feed_exactly(const std::string& bytes) {
  const std::vector<char> block(bytes.begin(), bytes.end());
  treadle::fuzz::feed({block.data(), block.size()});
}

void mutate(std::string& bytes, std::mt19937& random) {
  const std::size_t at = random() % bytes.size();
  switch (random() % 6) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, 1 + random() % 4);
      break;
    case 2:
      bytes.insert(at, bytes.substr(random() % bytes.size(), 1 + random() % 8));
      break;
    case 3:
      bytes[at] = "\x00\x01\x7f\x80\xff"[random() % 5];
      break;
    default:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
  }
}

}  // namespace

int main() {
  const std::vector<std::string> samples = treadle::fuzz::samples();
  treadle::fuzz::require(!samples.empty(), "the target has samples");
  for (const std::string& sample : samples) feed_exactly(sample);
  std::mt19937 random(0);
  for (std::size_t round = 0; round < 2000; ++round) {
    std::string bytes = samples[round % samples.size()];
    for (auto edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) mutate(bytes, random);
    feed_exactly(bytes);
  }
}
