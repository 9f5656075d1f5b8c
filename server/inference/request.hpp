// An inference request and its reply, whichever protocol carries them. Each is for one thread.
#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/buffer.hpp"
#include "treadle/tensor.hpp"

namespace treadle::server {

constexpr std::size_t most_tensors = 4096;
constexpr std::size_t most_axes = 32;

/// A value in one of a request's `parameters`; monostate stands for any kind that no parameter takes.
using Parameter = std::variant<std::monostate, bool, std::int64_t, std::uint64_t, std::string_view>;

/// Part of a registered region of shared memory, unless `region` is empty.
struct SharedSpan {
  std::string region;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct RequestInput {
  void set(std::string_view key, const Parameter& value);
  void add_extent(std::int64_t extent);

  std::string name;
  std::string datatype;
  Shape shape;
  /// Packed, in memory that outlasts the call that starts the inference.
  std::optional<std::string_view> data;
  std::optional<std::uint64_t> binary_size;
  SharedSpan shared;
};

struct RequestOutput {
  void set(std::string_view key, const Parameter& value);

  std::string name;
  /// Above 0, the output is the names of so many of its best classes.
  std::uint64_t classes = 0;
  std::optional<bool> binary;
  SharedSpan shared;
};

struct Request {
  void set(std::string_view key, const Parameter& value);
  RequestInput& add_input();
  RequestOutput& add_output();

  std::string model;
  std::string version;
  std::string id;
  std::vector<RequestInput> inputs;
  /// Empty asks for them all.
  std::vector<RequestOutput> outputs;
  /// In place of `inputs`: the data of the model's only input.
  std::optional<std::string_view> raw;
  /// Whether only a detector will do.
  bool detect = false;

  bool binary_outputs = false;
  std::uint64_t priority = 0;
  std::uint64_t timeout_microseconds = 0;
  std::variant<std::monostate, std::uint64_t, std::string> sequence;
  bool sequence_start = false;
  bool sequence_end = false;

  /// For data that had to be decoded or fetched.
  std::forward_list<Buffer> storage;
};

struct ReplyOutput {
  std::string_view name;
  std::string_view datatype;
  Shape shape;
  std::string_view data;
  bool binary = false;
  /// Where the data was put instead, if anywhere.
  SharedSpan shared;
};

/// Its views last as long as the Inference that made it.
struct Reply {
  std::string_view model;
  std::string_view version;
  std::string_view id;
  std::vector<ReplyOutput> outputs;
  /// A detector's names for its labels.
  const std::vector<std::string>* class_names = nullptr;
};

}  // namespace treadle::server
