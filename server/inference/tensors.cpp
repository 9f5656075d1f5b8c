#include "inference/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/datatype.hpp"
#include "base/text.hpp"

namespace treadle::server {
namespace {

// Triton's raw binary request: the model's only input, with the one extent that may vary found from the size.
void name_raw_input(Request& request, const ServedModel& served) {
  const Interface& face = served.face;
  if (face.inputs.size() != 1) {
    refuse(Code::invalid, "a raw request has one input, and model '{}' takes {}", served.name, face.inputs.size());
  }
  const Port& port = face.inputs.front();
  RequestInput& input = request.add_input();
  input = {port.name, std::string(datatype_of(port.spec.dtype)), face.detects ? port.spec.shape : port.shape,
           request.raw};
  if (face.batched) input.shape.front() = 1;
  if (std::ranges::count(input.shape, -1) > 1) {
    refuse(Code::invalid, "a raw request cannot give the shape of input '{}', {}", port.name, shape_text(port.shape));
  }
  if (const auto varying = std::ranges::find(input.shape, -1); varying != input.shape.end()) {
    *varying = 1;
    *varying = request.raw->size() / std::max<std::size_t>(1, bytes_for(input, size_of(port.spec.dtype)));
  }
}

std::string_view data_of(RequestInput& input, Request& request, const SharedMemory& shared_memory) {
  if (input.data.has_value() == !input.shared.region.empty()) {
    refuse(Code::invalid, "input '{}' must have either data or a shared memory region", input.name);
  }
  if (input.data) return *input.data;
  Buffer& copy = request.storage.emplace_front();
  shared_memory.read(input.shared, copy);
  return copy.view();
}

TensorView view_of(std::string_view data, DType dtype, Shape shape) {
  return {std::data(data), dtype, std::move(shape)};
}

TensorView view_of_bytes(const RequestInput& input, std::string_view data) {
  const std::string_view element = bytes_for(input, 1) == 1 ? take_bytes_element(data) : "";
  if (bytes_for(input, 1) != 1 || !data.empty()) {
    refuse(Code::invalid, "input '{}' takes exactly one BYTES element in a request", input.name);
  }
  return view_of(element, DType::uint8, {static_cast<std::int64_t>(element.size())});
}

void check_input(const RequestInput& input, const Port& port, const std::string& model) {
  const DType dtype = port.spec.dtype;
  if (input.datatype != datatype_of(dtype)) {
    refuse(Code::invalid, "inference input '{}' data-type is '{}', but model '{}' expects '{}'", input.name,
           input.datatype, model, port.datatype);
  }
  if (port.stated && !fits(input.shape, port.shape)) {
    refuse(Code::invalid, "unexpected shape for input '{}' for model '{}'. Expected {}, got {}", input.name, model,
           shape_text(port.shape), shape_text(input.shape));
  }
  const std::size_t expected = bytes_for(input, size_of(dtype));
  const std::size_t given = input.data ? input.data->size() : input.shared.size;
  if (given != expected) {
    refuse(Code::invalid, "input byte size mismatch for input '{}' for model '{}'. Expected {}, got {}", input.name,
           model, expected, given);
  }
}

std::int64_t rows_of(const Request& request, const ServedModel& served) {
  const Interface& face = served.face;
  if (!face.batched || request.inputs.empty() || request.inputs.front().shape.empty()) return 1;
  const std::int64_t rows = request.inputs.front().shape.front();
  if (face.max_batch == 0) return rows;
  for (const RequestInput& input : request.inputs) {
    if (input.shape.empty() || input.shape.front() != rows) {
      refuse(Code::invalid, "input '{}' batch size does not match other inputs for '{}'", input.name, served.name);
    }
  }
  const std::int64_t most = face.sequences ? 1 : face.max_batch;
  if (rows > most) refuse(Code::invalid, "inference request batch-size must be <= {} for '{}'", most, served.name);
  return rows;
}

TensorView control_for(const Control& control, Request& request) {
  Buffer& element = request.storage.emplace_front();
  with_type(control.spec.dtype, "a sequence's control", [&]<class T>(T) {
    if (control.kind != Control::Kind::id) {
      const bool on = control.kind == Control::Kind::ready ||
                      (control.kind == Control::Kind::start ? request.sequence_start : request.sequence_end);
      return append_element(element, static_cast<T>(on ? control.when_true : control.when_false));
    }
    const auto* id = std::get_if<std::uint64_t>(&request.sequence);
    if (id == nullptr || static_cast<long double>(static_cast<T>(*id)) != static_cast<long double>(*id)) {
      refuse(Code::invalid, "the sequence_id must be a number that fits {}", datatype_of(control.spec.dtype));
    }
    append_element(element, static_cast<T>(*id));
  });
  return view_of(element.view(), control.spec.dtype, control.spec.shape);
}

template <class T>
void append_best(std::string& text, std::string_view row, const Port& port, std::size_t classes) {
  std::vector<std::size_t> order(row.size() / sizeof(T));
  std::ranges::iota(order, 0);
  const auto rank = [&](std::size_t index) {
    const auto score = static_cast<long double>(element_at<T>(row, index));
    return std::pair(std::isnan(score) ? HUGE_VALL : -score, index);
  };
  std::ranges::partial_sort(order, order.begin() + classes, {}, rank);
  for (const std::size_t index : std::span(order).first(classes)) {
    std::string entry = std::to_string(element_at<T>(row, index)) + ':' + std::to_string(index);
    if (index < port.labels.size()) entry += ':' + port.labels[index];
    append_bytes_element(text, entry);
  }
}

}  // namespace

std::size_t bytes_for(const RequestInput& input, std::size_t element_size) {
  // An extent of 0 must not hide others whose product is too large.
  std::int64_t bytes = element_size;
  for (const std::int64_t extent : input.shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) {
      refuse(Code::invalid, "the shape {} of input '{}' is too large to count", shape_text(input.shape), input.name);
    }
  }
  if (!std::ranges::contains(input.shape, 0)) return bytes;
  // No data vouches for the other extents, and work and outputs may still grow with them.
  constexpr std::size_t most_claimed = std::size_t{1} << 22;
  if (bytes / element_size > most_claimed) {
    refuse(Code::invalid, "input '{}' is empty, and the other extents of its shape {} come to more than {}", input.name,
           shape_text(input.shape), most_claimed);
  }
  return 0;
}

const Port& port_named(const std::vector<Port>& ports, const std::string& name, const char* role,
                       const ServedModel& served, std::size_t likely) {
  if (likely < ports.size() && ports[likely].name == name) return ports[likely];
  if (const auto found = std::ranges::find(ports, name, &Port::name); found != ports.end()) return *found;
  refuse(Code::invalid, "unexpected inference {} '{}' for model '{}', which has {}", role, name, served.name,
         quoted_names(ports));
}

std::vector<TensorView> model_inputs(Request& request, const ServedModel& served, const SharedMemory& shared_memory,
                                     std::int64_t& rows) {
  const Interface& face = served.face;
  if (request.raw) name_raw_input(request, served);
  std::vector<bool> is_given(face.inputs.size());
  for (const auto& [index, input] : std::views::enumerate(request.inputs)) {
    const Port& port = port_named(face.inputs, input.name, "input", served, index);
    if (is_given[&port - face.inputs.data()]) refuse(Code::invalid, "input '{}' is given twice", input.name);
    is_given[&port - face.inputs.data()] = true;
    if (input.datatype != bytes_type || !port.takes_bytes()) check_input(input, port, served.name);
  }
  for (const auto& [index, port] : std::views::enumerate(face.inputs)) {
    if (!is_given[index]) {
      refuse(Code::invalid, "expected {} inputs but got {} inputs for model '{}': '{}' is missing", face.inputs.size(),
             request.inputs.size(), served.name, port.name);
    }
  }
  rows = rows_of(request, served);

  std::vector<TensorView> views(face.inputs.size() + (face.sequences ? face.sequences->controls.size() : 0));
  for (const auto& [index, input] : std::views::enumerate(request.inputs)) {
    const Port& port = port_named(face.inputs, input.name, "input", served, index);
    const std::string_view data = data_of(input, request, shared_memory);
    if (input.datatype == bytes_type) {
      views[port.position] = view_of_bytes(input, data);
      continue;
    }
    if (port.spec.dtype == DType::boolean && data.find_first_not_of(std::string_view("\0\1", 2)) != data.npos) {
      refuse(Code::invalid, "input '{}' is BOOL, and has a byte that is not 0 or 1", input.name);
    }
    views[port.position] =
        view_of(data, port.spec.dtype,
                port.reshape ? reshaped(input.shape, port.shape, *port.reshape) : std::move(input.shape));
  }
  if (face.sequences) {
    for (const Control& control : face.sequences->controls) views[control.position] = control_for(control, request);
  }
  return views;
}

Shape reshaped(const Shape& shape, const Shape& from, Shape to) {
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == -1) *std::ranges::find(to, -1) = shape[axis];
  }
  return to;
}

void classify(ReplyOutput& output, const Port& port, bool batched, std::uint64_t classes, std::string& text) {
  const std::int64_t rows = batched ? output.shape.front() : 1;
  const std::size_t row_bytes = rows == 0 ? 0 : output.data.size() / rows;
  classes = std::min<std::uint64_t>(classes, row_bytes / size_of(port.spec.dtype));
  with_type(port.spec.dtype, "classified", [&]<class T>(T) {
    for (std::int64_t row = 0; row < rows && classes > 0; ++row) {
      append_best<T>(text, output.data.substr(row * row_bytes, row_bytes), port, classes);
    }
  });
  output.datatype = bytes_type;
  output.shape = Shape(batched ? 1 : 0, rows);
  output.shape.push_back(classes);
  output.data = text;
}

}  // namespace treadle::server
