#include "inference/request.hpp"

#include "base/failure.hpp"

namespace treadle::server {
namespace {

bool flag_of(std::string_view key, const Parameter& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  refuse(Code::invalid, "the parameter '{}' must be true or false", key);
}

std::uint64_t count_of(std::string_view key, const Parameter& value) {
  if (const auto* count = std::get_if<std::uint64_t>(&value)) return *count;
  if (const auto* count = std::get_if<std::int64_t>(&value); count != nullptr && *count >= 0) return *count;
  refuse(Code::invalid, "the parameter '{}' must be a whole number, 0 or more", key);
}

std::string name_in(std::string_view key, const Parameter& value) {
  constexpr std::size_t longest = 1024;
  const auto* text = std::get_if<std::string_view>(&value);
  if (text != nullptr && text->size() <= longest) return std::string(*text);
  refuse(Code::invalid, "the parameter '{}' must be a string of at most {} bytes", key, longest);
}

void set_shared(SharedSpan& span, std::string_view key, const Parameter& value) {
  if (key == "shared_memory_region") span.region = name_in(key, value);
  if (key == "shared_memory_offset") span.offset = count_of(key, value);
  if (key == "shared_memory_byte_size") span.size = count_of(key, value);
}

template <class Entry>
Entry& add_to(std::vector<Entry>& entries) {
  if (entries.size() == most_tensors) refuse(Code::invalid, "a request may name at most {} tensors", most_tensors);
  if (entries.empty()) entries.reserve(4);
  return entries.emplace_back();
}

}  // namespace

void RequestInput::set(std::string_view key, const Parameter& value) {
  if (key == "binary_data_size") binary_size = count_of(key, value);
  set_shared(shared, key, value);
}

void RequestInput::add_extent(std::int64_t extent) {
  if (shape.size() == most_axes) refuse(Code::invalid, "a tensor may have at most {} axes", most_axes);
  if (extent < 0) refuse(Code::invalid, "a shape cannot have the extent {}", extent);
  shape.push_back(extent);
}

void RequestOutput::set(std::string_view key, const Parameter& value) {
  if (key == "classification") classes = count_of(key, value);
  if (key == "binary_data") binary = flag_of(key, value);
  set_shared(shared, key, value);
}

void Request::set(std::string_view key, const Parameter& value) {
  if (key == "binary_data_output") binary_outputs = flag_of(key, value);
  if (key == "priority") priority = count_of(key, value);
  if (key == "timeout") timeout_microseconds = count_of(key, value);
  if (key == "sequence_start") sequence_start = flag_of(key, value);
  if (key == "sequence_end") sequence_end = flag_of(key, value);
  if (key != "sequence_id") return;
  if (!std::holds_alternative<std::string_view>(value)) {
    if (const std::uint64_t number = count_of(key, value); number != 0) sequence = number;
  } else if (std::string name = name_in(key, value); !name.empty()) {
    sequence = std::move(name);
  }
}

RequestInput& Request::add_input() { return add_to(inputs); }
RequestOutput& Request::add_output() { return add_to(outputs); }

}  // namespace treadle::server
