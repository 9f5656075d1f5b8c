#include "self_test.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "os/files.hpp"
#include "treadle/treadle.hpp"

namespace treadle::cli {
namespace {

// Protobuf's encoding, for fields and values below 128.
std::string number_field(int field, int value) { return {static_cast<char>(field << 3), static_cast<char>(value)}; }
std::string bytes_field(int field, const std::string& bytes) {
  return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// y = x + x, on four floats.
std::string doubling_onnx() {
  const std::string shape = bytes_field(1, number_field(1, 1)) + bytes_field(1, number_field(1, 4));
  const std::string type = bytes_field(2, bytes_field(1, number_field(1, 1) + bytes_field(2, shape)));
  const std::string node = bytes_field(1, "x") + bytes_field(1, "x") + bytes_field(2, "y") + bytes_field(4, "Add");
  const std::string graph = bytes_field(1, node) + bytes_field(2, "doubling") +
                            bytes_field(11, bytes_field(1, "x") + type) + bytes_field(12, bytes_field(1, "y") + type);
  return number_field(1, 8) + bytes_field(7, graph) + bytes_field(8, number_field(2, 17));
}

}  // namespace

void self_test(const std::string& device) {
  namespace fs = std::filesystem;
  std::string folder = fs::temp_directory_path() / "treadle-doctor-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    throw Error("cannot make a temporary folder: " + std::generic_category().message(errno));
  const std::shared_ptr<void> tidy(nullptr, [&](void*) { fs::remove_all(folder); });
  const fs::path path = folder + "/test.onnx";
  os::replace_file(path, {doubling_onnx()});

  const Model model = load(path, {.devices = {device}, .cache = folder, .lanes = 1});
  const std::array<float, 4> x{1, 2, 3, 4};
  if (!std::ranges::equal(model(view(x, {1, 4}))[0].values<float>(), std::array<float, 4>{2, 4, 6, 8}))
    throw ModelError("a test model gave a wrong answer");
}

}  // namespace treadle::cli
