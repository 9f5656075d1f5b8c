#include "wire/protobuf_codec.hpp"

#define PROTOZERO_USE_VIEW std::string_view
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/datatype.hpp"
#include "base/text.hpp"

namespace treadle::server {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

// Field numbers. Requests and replies agree in them, as do all kinds of tensor.
enum MessageField { model_name = 1, model_version, message_id, message_parameters, tensors, wanted, raw_inputs };
constexpr int raw_outputs = 6;
enum TensorField { tensor_name = 1, tensor_datatype, tensor_shape, tensor_parameters, tensor_contents };
constexpr int wanted_parameters = 2;
enum EntryField { entry_key = 1, entry_value };
enum ParameterField { bool_param = 1, int64_param, string_param, double_param, uint64_param };
enum ContentsField { bools = 1, ints, int64s, uints, uint64s, fp32s, fp64s, byte_strings };
enum StreamField { stream_error = 1, stream_reply };

// protozero leaves it to its caller to check how a field is encoded.
void expect(const pbf_reader& reader, pbf_wire_type type) {
  if (reader.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
}

std::string_view bytes_in(pbf_reader& reader) {
  expect(reader, pbf_wire_type::length_delimited);
  return reader.get_view();
}

std::uint64_t varint_in(pbf_reader& reader) {
  expect(reader, pbf_wire_type::varint);
  return reader.get_uint64();
}

template <class Take>
void for_each_varint(pbf_reader& reader, const Take& take) {
  if (reader.wire_type() != pbf_wire_type::length_delimited) return take(varint_in(reader));
  for (const std::uint64_t number : reader.get_packed_uint64()) take(number);
}

Parameter parameter_in(pbf_reader reader) {
  if (!reader.next()) return {};
  switch (reader.tag()) {
    case bool_param:
      return varint_in(reader) != 0;
    case int64_param:
      return static_cast<std::int64_t>(varint_in(reader));
    case uint64_param:
      return varint_in(reader);
    case string_param:
      return bytes_in(reader);
    default:
      return {};
  }
}

template <class Target>
void read_entry(pbf_reader& parent, Target& target) {
  std::string_view key;
  Parameter value;
  for (pbf_reader entry(bytes_in(parent)); entry.next();) {
    const int field = entry.tag();
    const std::string_view bytes = bytes_in(entry);
    if (field == entry_key) key = bytes;
    if (field == entry_value) value = parameter_in(pbf_reader(bytes));
  }
  target.set(key, value);
}

template <class T>
void read_numbers(pbf_reader& contents, const RequestInput& input, Buffer& out) {
  if constexpr (std::is_floating_point_v<T>) {
    if (contents.wire_type() == pbf_wire_type::length_delimited) return out.append(contents.get_view());
    expect(contents, sizeof(T) == 4 ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64);
    sizeof(T) == 4 ? append_element(out, contents.get_float()) : append_element(out, contents.get_double());
  } else {
    for_each_varint(contents, [&](std::uint64_t number) {
      const auto element = static_cast<T>(number);
      if (static_cast<std::uint64_t>(element) != number) {
        refuse(Code::invalid, "input '{}' has a value that does not fit {}", input.name, input.datatype);
      }
      append_element(out, element);
    });
  }
}

template <class T>
constexpr int contents_field() {
  if (std::is_same_v<T, bool>) return bools;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? fp32s : fp64s;
  return (std::is_signed_v<T> ? ints : uints) + (sizeof(T) == 8 ? 1 : 0);
}

void read_contents(pbf_reader contents, const RequestInput& input, Buffer& out) {
  const auto require_field = [&](int field) {
    if (static_cast<int>(contents.tag()) == field) return;
    refuse(Code::invalid, "input '{}' is {}, and has contents of another type", input.name, input.datatype);
  };
  while (contents.next()) {
    if (input.datatype == bytes_type) {
      require_field(byte_strings);
      append_bytes_element(out, bytes_in(contents));
      continue;
    }
    with_type(dtype_for(input.datatype), "sent as typed contents", [&]<class T>(T) {
      require_field(contents_field<T>());
      read_numbers<T>(contents, input, out);
    });
  }
}

void read_input_tensor(pbf_reader reader, Request& request) {
  RequestInput& input = request.add_input();
  std::string_view contents;
  while (reader.next()) {
    switch (reader.tag()) {
      case tensor_name:
        input.name = bytes_in(reader);
        break;
      case tensor_datatype:
        input.datatype = bytes_in(reader);
        break;
      case tensor_shape:
        for_each_varint(reader, [&](std::uint64_t extent) { input.add_extent(static_cast<std::int64_t>(extent)); });
        break;
      case tensor_parameters:
        read_entry(reader, input);
        break;
      case tensor_contents:
        contents = bytes_in(reader);
        break;
      default:
        reader.skip();
    }
  }
  if (contents.empty()) return;
  Buffer& elements = request.storage.emplace_front();
  read_contents(pbf_reader(contents), input, elements);
  input.data = elements.view();
}

void read_wanted(pbf_reader reader, RequestOutput& output) {
  while (reader.next()) {
    if (reader.tag() == tensor_name) {
      output.name = bytes_in(reader);
    } else {
      reader.tag() == wanted_parameters ? read_entry(reader, output) : reader.skip();
    }
  }
}

void read_fields_of(pbf_reader reader, Request& request) {
  while (reader.next()) {
    switch (reader.tag()) {
      case model_name:
        request.model = bytes_in(reader);
        break;
      case model_version:
        request.version = bytes_in(reader);
        break;
      case message_id:
        request.id = bytes_in(reader);
        break;
      case message_parameters:
        read_entry(reader, request);
        break;
      case tensors:
        read_input_tensor(pbf_reader(bytes_in(reader)), request);
        break;
      case wanted:
        read_wanted(pbf_reader(bytes_in(reader)), request.add_output());
        break;
      default:
        reader.skip();
    }
  }
}

// Raw contents go, in order, to the inputs that are not in shared memory.
void read_raw_contents(pbf_reader reader, Request& request) {
  for (RequestInput& input : request.inputs) {
    if (!input.shared.region.empty()) continue;
    if (!reader.next(raw_inputs)) {
      if (!input.data) input.data = "";
      reader = pbf_reader();
    } else if (input.data) {
      refuse(Code::invalid,
             "contents field must not be specified when using raw_input_contents for '{}' for model '{}'", input.name,
             request.model);
    } else {
      input.data = bytes_in(reader);
    }
  }
  if (reader.next(raw_inputs)) refuse(Code::invalid, "there are more raw_input_contents than inputs");
}

void add_flag(pbf_writer& message, const char* key, bool value) {
  pbf_writer entry(message, message_parameters);
  entry.add_string(entry_key, key);
  pbf_writer(entry, entry_value).add_bool(bool_param, value);
}

void write_reply_fields(const Reply& reply, pbf_writer& message) {
  message.add_string(model_name, reply.model);
  message.add_string(model_version, reply.version);
  if (!reply.id.empty()) message.add_string(message_id, reply.id);
  for (const ReplyOutput& output : reply.outputs) {
    pbf_writer tensor(message, tensors);
    tensor.add_string(tensor_name, output.name);
    tensor.add_string(tensor_datatype, output.datatype);
    tensor.add_packed_int64(tensor_shape, output.shape.begin(), output.shape.end());
  }
  for (const ReplyOutput& output : reply.outputs) {
    message.add_bytes(raw_outputs, output.shared.region.empty() ? output.data : "");
  }
}

}  // namespace

void read_protobuf_request(std::string_view message, Request& request) {
  try {
    read_fields_of(pbf_reader(message), request);
    read_raw_contents(pbf_reader(message), request);
  } catch (const protozero::exception&) {
    refuse(Code::invalid, "the request is not valid protobuf");
  }
}

void write_protobuf_reply(const Reply& reply, std::string& out) {
  pbf_writer message(out);
  write_reply_fields(reply, message);
}

void write_streamed_reply(const Reply& reply, std::string& out) {
  pbf_writer outer(out);
  pbf_writer message(outer, stream_reply);
  add_flag(message, "triton_final_response", true);
  write_reply_fields(reply, message);
}

void write_streamed_failure(std::string_view id, std::string_view message, std::string& out) {
  pbf_writer outer(out);
  outer.add_string(stream_error, message);
  pbf_writer reply(outer, stream_reply);
  reply.add_string(message_id, id);
  add_flag(reply, "triton_final_response", true);
}

}  // namespace treadle::server
