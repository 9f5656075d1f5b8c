// Joins a target to libFuzzer.
#include <cstdint>
#include <fstream>

#include "target.hpp"

// Puts the samples in the corpus, where the last argument names one.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& sample : treadle::fuzz::samples())
    std::ofstream(corpus / ("sample-" + std::to_string(++number)), std::ios::binary) << sample;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  treadle::fuzz::feed({reinterpret_cast<const char*>(data), size});
  return 0;
}
