// Element types as the protocol names them.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/failure.hpp"
#include "treadle/dtype.hpp"

namespace treadle::server {

/// The one datatype that is no DType: each element is a 32-bit length, then that many bytes.
constexpr std::string_view bytes_type = "BYTES";

/// In DType's order.
constexpr std::string_view datatypes[] = {"FP32",  "FP16",  "BF16",  "FP64",   "FP8_E4M3", "FP8_E5M2", "INT8", "INT16",
                                          "INT32", "INT64", "UINT8", "UINT16", "UINT32",   "UINT64",   "BOOL"};
static_assert(std::size(datatypes) == static_cast<std::size_t>(DType::boolean) + 1);

[[nodiscard]] inline std::string_view datatype_of(DType dtype) { return datatypes[static_cast<int>(dtype)]; }

[[nodiscard]] inline DType dtype_for(std::string_view datatype) {
  for (std::size_t i = 0; i < std::size(datatypes); ++i) {
    if (datatypes[i] == datatype) return static_cast<DType>(i);
  }
  refuse(Code::invalid, "'{}' is not a datatype", datatype);
}

/// Calls `use` with a zero of the C++ type that stands for `dtype`. `purpose` completes the refusal if there is none.
template <class Use>
void with_type(DType dtype, std::string_view purpose, Use use) {
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ
    case DType::float32:
      return use(float{});
    case DType::float64:
      return use(double{});
    case DType::int8:
      return use(std::int8_t{});
    case DType::int16:
      return use(std::int16_t{});
    case DType::int32:
      return use(std::int32_t{});
    case DType::int64:
      return use(std::int64_t{});
    case DType::uint8:
      return use(std::uint8_t{});
    case DType::uint16:
      return use(std::uint16_t{});
    case DType::uint32:
      return use(std::uint32_t{});
    case DType::uint64:
      return use(std::uint64_t{});
    case DType::boolean:
      return use(bool{});
    default:
      refuse(Code::invalid, "{} cannot be {}; use binary data", datatype_of(dtype), purpose);
  }  // NOLINTEND(bugprone-branch-clone)
}

/// Reads from memory of any alignment.
template <class T>
[[nodiscard]] T element_at(std::string_view data, std::size_t index) {
  std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> value;
  std::memcpy(&value, data.data() + index * sizeof value, sizeof value);
  return value;
}

template <class T, class Bytes>
void append_element(Bytes& out, T value) {
  out.append(std::string_view(reinterpret_cast<const char*>(&value), sizeof value));
}

template <class Bytes>
void append_bytes_element(Bytes& out, std::string_view element) {
  append_element(out, static_cast<std::uint32_t>(element.size()));
  out.append(element);
}

/// Removes and returns the first element of BYTES data.
[[nodiscard]] inline std::string_view take_bytes_element(std::string_view& data) {
  constexpr std::size_t prefix = sizeof(std::uint32_t);
  if (data.size() < prefix || element_at<std::uint32_t>(data, 0) > data.size() - prefix) {
    refuse(Code::invalid, "a BYTES element is longer than the data that was sent for it");
  }
  const std::string_view element = data.substr(prefix, element_at<std::uint32_t>(data, 0));
  data.remove_prefix(prefix + element.size());
  return element;
}

}  // namespace treadle::server
