// The command's .npy and .npz files, and its shape arguments.
#include <algorithm>
#include <fstream>

#include "loading.hpp"
#include "npy.hpp"
#include "npz.hpp"
#include "os/files.hpp"
#include "target.hpp"
#include "treadle/errors.hpp"

namespace treadle::fuzz {
namespace {

std::string npy_of(const Tensor& tensor) {
  return cli::npy_header(tensor).append(static_cast<const char*>(tensor.data()), tensor.bytes());
}

Tensor from_npy(std::string_view bytes) {
  const auto read = [&](char* to, std::size_t count) {
    if (count > bytes.size()) return false;
    bytes.remove_prefix(bytes.copy(to, count));
    return true;
  };
  return cli::read_npy(read, bytes.size());
}

void read_as_npy(std::string_view bytes) {
  const Tensor tensor = from_npy(bytes);
  require(tensor.bytes() < bytes.size(), "an array is smaller than its file");
  require(npy_of(from_npy(npy_of(tensor))) == npy_of(tensor), "what is written reads back");
}

void read_as_npz(std::string_view bytes) {
  std::ofstream(scratch_folder() / "a.npz", std::ios::binary) << bytes;
  require(!cli::read_npz(scratch_folder() / "a.npz").empty(), "an archive holds arrays");
}

void read_as_shapes(std::string_view text) {
  for (const auto& [name, shape] : cli::parse_shapes(text))
    require(!name.empty() && std::ranges::all_of(shape, [](auto extent) { return extent >= 0; }), "a shape is sound");
}

std::string npy_with(const std::string& header, const std::string& values) {
  return std::string{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()), 0} + header + values;
}

}  // namespace

std::vector<std::string> samples() {
  const Tensor tensor = Tensor::copy_of(view(std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 1, 3}));
  const std::vector<TensorSpec> specs{{"x", tensor.dtype(), tensor.shape()}};
  cli::write_npz(scratch_folder() / "a.npz", Outputs(std::make_shared<const std::vector<TensorSpec>>(specs), {tensor}));
  return {npy_of(tensor), npy_with(R"({"shape":(2L,2L),"fortran_order":True,"descr":">i2"})", "aabbccdd"),
          os::read_file(scratch_folder() / "a.npz"), "images:1x3x640x640,'state:0':2x128,rate:scalar"};
}

void feed(std::string_view bytes) {
  try {
    (bytes.starts_with('\x93') ? read_as_npy : bytes.starts_with("PK") ? read_as_npz : read_as_shapes)(bytes);
  } catch (const InvalidInput&) {
    return;
  }
}

}  // namespace treadle::fuzz
