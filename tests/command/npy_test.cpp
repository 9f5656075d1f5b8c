#include "npy.hpp"

#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "core/numeric.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

Tensor read_from(const std::string& file) {
  std::istringstream stream(file);
  return read_npy([&](char* to, std::size_t count) { return !stream.read(to, std::streamsize(count)).fail(); },
                  file.size());
}

std::string file_of(const Tensor& tensor) {
  return npy_header(tensor).append(static_cast<const char*>(tensor.data()), tensor.bytes());
}

TEST(Npy, ReadsAHeaderFromAnotherWriter) {
  const std::string header = R"({"shape":(2L,2L),"fortran_order":True,"descr":">i2"})";
  const std::string start{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()), 0};
  const Tensor tensor = read_from(start + header + std::string{0, 1, 0, 2, 0, 3, 1, 0});
  EXPECT_EQ(to_doubles(tensor), (std::vector<double>{1, 3, 2, 256}));
}

TEST(Npy, ADamagedFileIsReadOrRefused) {
  const Tensor original = from_doubles({1, 2, 3, 4, 5, 6}, DType::int32, {2, 1, 3});
  const std::string sound = file_of(original);
  ASSERT_TRUE(identical(read_from(sound), original));
  constexpr std::string_view letters = "0123456789(),:'<>-LT fiub\xff";
  std::mt19937 random(0);
  int refused = 0;
  constexpr int rounds = 5000;
  for (int round = 0; round < rounds; ++round) {
    std::string file = sound;
    for (unsigned edits = 1 + random() % 3; edits > 0; --edits)
      file.replace(random() % 80, random() % 3, random() % 3, letters[random() % letters.size()]);
    if (round % 4 == 0) file.resize(random() % file.size());
    try {
      EXPECT_LT(read_from(file).bytes(), file.size());
    } catch (const InvalidInput&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

}  // namespace
}  // namespace treadle::cli
