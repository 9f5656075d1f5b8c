#include "npy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view npy_magic = "\x93NUMPY";

// The last three are how NumPy saves the types that ml_dtypes adds.
constexpr std::array<std::pair<std::string_view, DType>, 15> type_codes{{
    {"f4", DType::float32},
    {"f2", DType::float16},
    {"f8", DType::float64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"b1", DType::boolean},
    {"V2", DType::bfloat16},
    {"V1", DType::float8_e4m3},
    {"f1", DType::float8_e5m2},
}};

[[noreturn]] void refuse_header() { throw InvalidInput("its header is damaged; save it again"); }

std::string read_header(const ReadBytes& read) {
  std::array<char, 8> start{};
  if (!read(start.data(), start.size()) || !std::string_view(start.data(), start.size()).starts_with(npy_magic))
    throw InvalidInput("it is not a NumPy array; save one with numpy.save");
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3) throw InvalidInput(fmt::format("version {} of the .npy format is unknown", version));
  std::uint32_t length = 0;
  if (!read(reinterpret_cast<char*>(&length), version == 1 ? 2 : 4) || length > 1 << 20) refuse_header();
  std::string header(length, '\0');
  if (!read(header.data(), length)) refuse_header();
  // A Python dictionary, which writers other than NumPy space and quote in their own ways.
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  return header;
}

// All that follows the key.
std::string_view field_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(fmt::format("'{}':", key));
  if (at == std::string_view::npos) refuse_header();
  return header.substr(at + key.size() + 3);
}

DType dtype_in(std::string_view field) {
  if (field.starts_with('[')) throw InvalidInput("it holds records, and must hold plain numbers");
  if (field.size() < 4) refuse_header();
  const std::string_view code = field.substr(2, field.find('\'', 2) - 2);
  const auto found = std::ranges::find_if(type_codes, [&](const auto& entry) { return entry.first == code; });
  if (found != type_codes.end()) return found->second;
  throw InvalidInput(code == "O" ? "it holds Python objects, which are never unpickled; save plain numbers"
                                 : fmt::format("no model takes its element type, '{}'", code.substr(0, 16)));
}

Shape shape_in(std::string_view field) {
  if (!field.starts_with('(')) refuse_header();
  Shape shape;
  for (field.remove_prefix(1); !field.starts_with(')');) {
    shape.push_back(0);
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), shape.back());
    constexpr std::size_t most_axes = 64;
    if (error != std::errc{} || shape.size() > most_axes) refuse_header();
    field.remove_prefix(end - field.data());
    if (field.starts_with('L')) field.remove_prefix(1);  // From Python 2.
    if (field.starts_with(',')) field.remove_prefix(1);
  }
  return shape;
}

Tensor from_fortran_order(const Tensor& stored) {
  TensorView view = stored;
  auto stride = static_cast<std::int64_t>(size_of(view.dtype));
  for (const std::int64_t extent : view.shape) view.strides.push_back(std::exchange(stride, stride * extent));
  return Tensor::copy_of(view);
}

}  // namespace

Tensor read_npy(const ReadBytes& read, std::uint64_t size) {
  const std::string header = read_header(read);
  const std::string_view type = field_of(header, "descr");
  const TensorView layout{.dtype = dtype_in(type), .shape = shape_in(field_of(header, "shape"))};
  require_sound(layout.shape, layout.dtype);
  const auto cut_off = [&] {
    return InvalidInput(fmt::format("it is cut off: {} {} takes {}; copy it again", name_of(layout.dtype),
                                    to_text(layout.shape), size_text(layout.bytes())));
  };
  if (layout.bytes() > size) throw cut_off();
  const Tensor tensor(layout.dtype, layout.shape);
  char* const bytes = static_cast<char*>(tensor.data());
  if (!read(bytes, tensor.bytes())) throw cut_off();
  if (type[1] == '>') {
    const std::size_t step = size_of(layout.dtype);
    for (char* element = bytes; element != bytes + tensor.bytes(); element += step)
      std::reverse(element, element + step);
  }
  return field_of(header, "fortran_order").starts_with("True") ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  // NumPy cannot read the code that it writes for this one.
  const DType dtype = tensor.dtype() == DType::float8_e5m2 ? DType::float8_e4m3 : tensor.dtype();
  const auto code = std::ranges::find_if(type_codes, [&](const auto& entry) { return entry.second == dtype; })->first;
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code,
                                 fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  constexpr std::size_t before_text = 10;
  constexpr std::size_t alignment = 64;
  text.append(alignment - 1 - (before_text + text.size()) % alignment, ' ').push_back('\n');
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(text.size()),
                                               static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic).append(version_and_length.data(), version_and_length.size()) + text;
}

}  // namespace treadle::cli
