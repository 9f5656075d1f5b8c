// The toys as ONNX files. The few protobuf messages that they need are written by hand, so the tests need no Python.
#include <array>

#include "support.hpp"

namespace treadle::test {
namespace {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::int64_t element_type(DType dtype) {
  // In the order of DType.
  return std::array{1, 10, 16, 11, 17, 19, 3, 5, 6, 7, 2, 4, 12, 13, 9}[static_cast<int>(dtype)];
}

// An input's first axis that varies is named as the batch.
std::string value_info(const TensorSpec& spec, bool is_input) {
  std::string shape;
  for (bool unnamed = !is_input; const std::int64_t extent : spec.shape) {
    shape += field(1, extent != -1 ? field(1, extent) : std::exchange(unnamed, true) ? "" : field(2, "n"));
  }
  return field(1, spec.name) + field(2, field(1, field(1, element_type(spec.dtype)) + field(2, shape)));
}

std::string int_attribute(const std::string& name, std::int64_t value) {
  return field(5, field(1, name) + field(3, value) + field(20, 2));
}

/// A GraphProto's nodes and constants. Each method returns the name of the value that it adds. One thread.
class GraphWriter {
 public:
  template <class T>
  std::string constant(const std::vector<T>& values, const Shape& shape) {
    const std::string name = "v" + std::to_string(++values_);
    std::string dims;
    for (const std::int64_t extent : shape) dims += field(1, extent);
    const std::string data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    bytes += field(5, dims + field(2, element_type(dtype_of<T>())) + field(8, name) + field(9, data));
    return name;
  }

  std::string number(float value) { return constant(std::vector{value}, {}); }
  std::string index(std::int64_t value) { return constant(std::vector{value}, {1}); }

  std::string node(const std::string& op, const std::vector<std::string>& inputs, std::string output = "",
                   const std::string& attributes = "") {
    if (output.empty()) output = "v" + std::to_string(++values_);
    std::string names;
    for (const std::string& input : inputs) names += field(1, input);
    bytes += field(1, names + field(2, output) + field(4, op) + attributes);
    return output;
  }

  std::string bytes;

 private:
  int values_ = 0;
};

std::string nodes_of(const std::string& kind, const Toy& toy) {
  GraphWriter g;
  if (kind == "affine" || kind == "series" || kind == "volume") {
    g.node("Add", {g.node("Mul", {"x", g.number(2)}), g.number(1)}, "y");
  } else if (kind == "echo") {
    g.node("Identity", {"x"}, "y");
  } else if (kind == "centre") {
    g.node("Sub", {"x", g.node("ReduceMean", {"x", g.index(1)})}, "y");
  } else if (kind == "shorten") {
    const std::string evens = g.node("Slice", {"x", g.index(0), g.index(-1), g.index(1), g.index(2)});
    g.node("Add", {evens, g.node("Slice", {"x", g.index(1), g.index(1 << 30), g.index(1), g.index(2)})}, "y");
  } else if (kind == "mixing") {
    g.node("Add", {"x", g.node("ReduceSum", {"x", g.index(0)})}, "y");
  } else if (kind == "folded") {
    g.node("Reshape", {g.node("Transpose", {"x"}), g.index(-1)}, "y");
  } else if (kind == "scaled") {
    g.node("Mul", {"x", "scale"}, "y");
  } else if (kind == "nine") {
    for (int k = 0; k < 9; ++k) g.node("Add", {toy.inputs[k % 3].name, g.number(k)}, toy.outputs[k].name);
  } else if (kind == "nonzero") {
    g.node("Transpose", {g.node("NonZero", {"x"})}, "found");
  } else if (kind == "lookup") {
    g.node("Gather", {g.constant<float>({0, 1, 4, 9, 16, 25, 36, 49, 64, 81}, {10}), "ids"}, "y");
  } else if (kind == "recurrent") {
    const auto layer = [&](std::int64_t i) { return g.node("Gather", {"state", g.constant(std::vector{i}, {})}); };
    const auto lifted = [&](const std::string& value) { return g.node("Unsqueeze", {value, g.index(0)}); };
    const std::string sum = g.node("Add", {"x", layer(0)});
    g.node("Add", {sum, g.node("Mul", {layer(1), g.number(2)})}, "y");
    g.node("Concat", {lifted(sum), lifted("x")}, "stateN", int_attribute("axis", 0));
  }
  return g.bytes;
}

}  // namespace

std::filesystem::path write_onnx(const std::string& description) {
  const Toy toy(description);
  std::string graph = nodes_of(description.substr(0, description.find(' ')), toy) + field(2, "toy");
  for (const TensorSpec& input : toy.inputs) graph += field(11, value_info(input, true));
  for (const TensorSpec& output : toy.outputs) graph += field(12, value_info(output, false));
  constexpr int ir_version = 9;
  constexpr int opset = 19;
  return write_file(scratch("toy.onnx"), field(1, ir_version) + field(6, "<toy " + description + ">") +
                                             field(7, graph) + field(8, field(2, opset)) +
                                             field(14, field(1, "author") + field(2, "tests")));
}

}  // namespace treadle::test
