#include "worker/message.hpp"

#include <algorithm>
#include <array>

#include "core/layout.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

constexpr std::size_t most_text = Message::most_bytes / 2;

template <class T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T take(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) throw InvalidInput("a message is cut short");
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

struct ErrorClass {
  bool (*includes)(const std::exception&);
  std::exception_ptr (*make)(const Message&);
};

template <class Class>
constexpr ErrorClass error_class{
    [](const std::exception& error) { return dynamic_cast<const Class*>(&error) != nullptr; },
    [](const Message& failure) {
      if constexpr (std::is_same_v<Class, OutOfMemory>) {
        return std::make_exception_ptr(Class(failure.text, failure.header.block.bytes));
      } else {
        return std::make_exception_ptr(Class(failure.text));
      }
    }};

// The first also stands for any other exception.
constexpr std::array error_classes{error_class<ModelError>,  error_class<InvalidInput>, error_class<Overloaded>,
                                   error_class<OutOfMemory>, error_class<DeviceLost>,   error_class<DeadlineExceeded>,
                                   error_class<Cancelled>,   error_class<Closed>};

}  // namespace

Message Message::parse(std::string_view bytes) {
  Message message{take<Header>(bytes)};
  if (message.header.kind > Kind::released) throw InvalidInput("a message is of no known kind");
  for (auto count = take<std::uint32_t>(bytes); count > 0; --count) {
    TensorView& tensor = message.tensors.emplace_back();
    tensor.dtype = take<DType>(bytes);
    if (tensor.dtype > DType::boolean) throw InvalidInput("a tensor is of no known type");
    tensor.shape = Shape(take<std::uint8_t>(bytes));
    for (std::int64_t& extent : tensor.shape) extent = take<std::int64_t>(bytes);
    require_sound(tensor.shape, tensor.dtype);
  }
  message.text = bytes;
  return message;
}

void Message::write_to(std::string& bytes) const {
  constexpr std::size_t usual_tensor = 48;
  bytes.clear();
  bytes.reserve(sizeof header + usual_tensor * (tensors.size() + 1));
  put(bytes, header);
  put(bytes, static_cast<std::uint32_t>(tensors.size()));
  for (const TensorView& tensor : tensors) {
    if (tensor.shape.size() > UINT8_MAX) throw InvalidInput("an isolated model's tensors may have 255 axes at most");
    put(bytes, tensor.dtype);
    put(bytes, static_cast<std::uint8_t>(tensor.shape.size()));
    for (const std::int64_t extent : tensor.shape) put(bytes, extent);
  }
  bytes.append(text, 0, most_text);
  if (bytes.size() > most_bytes) throw InvalidInput("there are too many tensors for an isolated model");
}

std::span<std::byte> place_in(std::span<std::byte> block, std::span<TensorView> tensors) {
  for (TensorView& tensor : tensors) {
    const std::size_t bytes = aligned(tensor.bytes());
    if (bytes > block.size()) throw InvalidInput("a message's tensors do not fit in its block");
    lay_out(std::span(&tensor, 1), block.data(), {});
    block = block.subspan(bytes);
  }
  return block;
}

Message failure_of(std::uint64_t call, const std::exception_ptr& error) {
  Message failure{{.kind = Kind::failed, .call = call}};
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    const auto* found = std::ranges::find_if(error_classes, [&](const auto& one) { return one.includes(thrown); });
    failure.header.error = (found - error_classes.begin()) % std::ssize(error_classes);
    failure.text = thrown.what();
    if (const auto* shortage = dynamic_cast<const OutOfMemory*>(&thrown))
      failure.header.block.bytes = shortage->bytes();
  }
  return failure;
}

std::exception_ptr error_in(const Message& failure) {
  return error_classes[failure.header.error % error_classes.size()].make(failure);
}

}  // namespace treadle::worker
