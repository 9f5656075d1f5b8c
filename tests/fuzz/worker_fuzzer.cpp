// All that a worker and its client read of each other. The first byte chooses the reader.
#include <array>
#include <cstring>

#include "target.hpp"
#include "treadle/errors.hpp"
#include "worker/recipe.hpp"
#include "worker/ring.hpp"

namespace treadle::fuzz {
namespace {

using namespace worker;

std::string bytes_of(const std::vector<Tensor>& packed) {
  return {static_cast<const char*>(packed.front().data()), packed.front().bytes()};
}

void read_message(std::string_view bytes) {
  Message message = Message::parse(bytes);
  require(error_in(message) != nullptr, "any message names a class of error");
  std::string again;
  message.write_to(again);
  require(bytes.starts_with(again), "a message is written as it was read");
  std::vector<std::byte> block(4096);
  std::ignore = place_in(block, message.tensors);
  for (const TensorView& tensor : message.tensors) {
    const auto* start = static_cast<const std::byte*>(tensor.data);
    require(start >= block.data() && start + tensor.bytes() <= block.data() + block.size(), "tensors lie in the block");
  }
}

// The two counts, then the bytes from the reader's place on.
void read_ring(std::string_view bytes) {
  static const auto ring = std::make_unique<Ring>();
  std::array<std::uint64_t, 2> counts{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(counts.data()), sizeof counts));
  ring->taken = ring->taken_seen = counts[0];
  ring->written = counts[1];
  for (std::size_t i = 0; i < bytes.size(); ++i) ring->bytes[(counts[0] + i) % Ring::capacity] = bytes[i];
  std::ignore = ring->write(bytes);
  std::string messages;
  if (!ring->read(messages)) return;
  std::string_view rest = messages;
  for (int count = 0; count < 8 && !rest.empty(); ++count)
    require(Ring::next_in(rest).size() <= Message::most_bytes, "no message is over the limit");
}

template <auto unpack>
auto unpacked(std::string_view bytes) {
  auto value = unpack({{view(bytes, {std::ssize(bytes)})}});
  const std::vector<Tensor> packed = pack(value);
  require(bytes_of(pack(unpack({{packed.front().view()}}))) == bytes_of(packed), "what is written reads back");
  return value;
}

void read_opened(std::string_view bytes) {
  const Signature signature = unpacked<unpack_opened>(bytes).facts.signature;
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) require(spec.dtype <= DType::boolean, "each type is known");
  }
}

constexpr std::array<void (*)(std::string_view), 7> readers{
    read_message,
    read_ring,
    read_opened,
    [](std::string_view bytes) { unpacked<unpack_recipe>(bytes); },
    [](std::string_view bytes) { unpacked<unpack_report>(bytes); },
    [](std::string_view bytes) { unpacked<unpack_shapes>(bytes); },
    [](std::string_view bytes) { std::ignore = state_from_text(bytes); }};

}  // namespace

std::vector<std::string> samples() {
  std::string message;
  Message{{.kind = Kind::run, .call = 7}, {{.shape = {2, 3}}, {.dtype = DType::int64}}, "text"}.write_to(message);
  const std::array<std::uint64_t, 3> ring{Ring::capacity - 2, Ring::capacity + 6, 4};
  Opened opened{.batching = {{0, 0}, {0}}, .sources = {{"a", "b"}}};
  opened.facts.signature.inputs = opened.facts.signature.outputs = {{"x", DType::float32, {-1, 3}}};
  opened.facts.signature.profiles = {{.shapes = {{{1, 3}, {2, 3}, {4, 3}}}}};
  std::string of_no_type = bytes_of(pack(opened));
  of_no_type[of_no_type.find('x') + 1] = '\xfe';
  const Recipe recipe{.path = "/a.onnx", .options = {.pad = {{"x", 1}}, .shapes = {{"x", {{1}, {}, {4}}}}}};
  return {'\0' + message,
          '\1' + std::string(reinterpret_cast<const char*>(ring.data()), sizeof ring),
          '\2' + bytes_of(pack(opened)),
          '\2' + of_no_type,
          '\3' + bytes_of(pack(recipe)),
          '\4' + bytes_of(pack(Report{.description = "text"})),
          '\5' + bytes_of(pack(std::vector<Shape>{{1, 2}, {}})),
          '\6' + state_to_text({{"state", "stateN"}})};
}

void feed(std::string_view bytes) {
  try {
    if (!bytes.empty()) readers[static_cast<unsigned char>(bytes[0]) % readers.size()](bytes.substr(1));
  } catch (const InvalidInput&) {
    return;
  }
}

}  // namespace treadle::fuzz
