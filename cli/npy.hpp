// NumPy's .npy format. Every function is safe from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "treadle/tensor.hpp"

namespace treadle::cli {

/// Fills a buffer from a stream, and returns whether there was enough.
using ReadBytes = std::function<bool(char* to, std::size_t count)>;

/// Reads an array, in either order of axes and of bytes, from a stream of at most `size` bytes.
/// Throws InvalidInput, saying what is wrong.
[[nodiscard]] Tensor read_npy(const ReadBytes& read, std::uint64_t size);

/// What stands before a tensor's bytes in its file.
[[nodiscard]] std::string npy_header(const Tensor& tensor);

}  // namespace treadle::cli
