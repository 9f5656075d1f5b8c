#include "wire/json_codec.hpp"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/datatype.hpp"
#include "base/text.hpp"
#include "inference/tensors.hpp"

namespace treadle::server {
namespace {

namespace od = simdjson::ondemand;
static_assert(Buffer::padding >= simdjson::SIMDJSON_PADDING);

std::string_view token_of(od::value& value) {
  const std::string_view token = value.raw_json_token();
  return token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
}

template <class T>
bool parse_whole(std::string_view token, T& number) {
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
  return error == std::errc() && end == token.data() + token.size();
}

// Not by simdjson, which refuses the NaN and Infinity that Python writes and Triton reads.
template <class T>
bool parse_element(std::string_view token, T& element) {
  if constexpr (std::is_same_v<T, bool>) {
    element = token == "true";
    return element || token == "false";
  } else if constexpr (std::is_floating_point_v<T>) {
    double wide = 0;
    if (!parse_whole(token, wide)) return false;
    element = static_cast<T>(wide);
    return std::isinf(element) == std::isinf(wide);
  } else {
    return parse_whole(token, element);
  }
}

// Data may be flat, or nested as its shape is.
template <class Take>
void for_each_element(od::value value, std::size_t depth, const Take& take) {
  if (depth > most_axes) refuse(Code::invalid, "the request's data is nested more than {} deep", most_axes);
  for (od::value item : value.get_array()) {
    item.raw_json_token().starts_with('[') ? for_each_element(item, depth + 1, take) : take(item);
  }
}

template <class Target>
void read_parameters(od::value parameters, Target& target) {
  for (od::field field : parameters.get_object()) {
    const std::string_view key = field.unescaped_key();
    const std::string_view token = token_of(field.value());
    Parameter value;
    if (token.starts_with('"')) {
      value = std::string_view(field.value().get_string());
    } else if (bool flag = false; parse_element(token, flag)) {
      value = flag;
    } else if (std::uint64_t count = 0; parse_whole(token, count)) {
      value = count;
    }
    target.set(key, value);
  }
}

// The memory grows with the elements that are really there, whatever the shape claims.
void read_data(od::value data, const RequestInput& input, Buffer& out) {
  if (input.datatype == bytes_type) {
    return for_each_element(data, 1, [&](od::value& item) { append_bytes_element(out, item.get_string()); });
  }
  with_type(dtype_for(input.datatype), "sent as JSON", [&]<class T>(T element) {
    const std::size_t expected = bytes_for(input, sizeof(T));
    for_each_element(data, 1, [&](od::value& item) {
      if (!parse_element(token_of(item), element)) {
        refuse(Code::invalid, "input '{}' is {}, which {:.40} is not", input.name, input.datatype, token_of(item));
      }
      if (out.size() == expected) {
        refuse(Code::invalid, "input '{}' has more data than its shape {} holds", input.name, shape_text(input.shape));
      }
      if (out.room().size() < sizeof(T)) out.reserve_towards(expected);
      std::memcpy(out.room().data(), &element, sizeof(T));
      out.filled(sizeof(T));
    });
  });
}

void read_input(od::object object, Request& request) {
  RequestInput& input = request.add_input();
  bool has_shape = false;
  bool data_came_early = false;
  const auto take_data = [&](od::value data) {
    Buffer& elements = request.storage.emplace_front();
    read_data(data, input, elements);
    input.data = elements.view();
  };
  for (od::field field : object) {
    const std::string_view key = field.unescaped_key();
    if (key == "name") {
      input.name = std::string_view(field.value().get_string());
    } else if (key == "datatype" && input.datatype.empty()) {
      input.datatype = std::string_view(field.value().get_string());
    } else if (key == "shape" && !std::exchange(has_shape, true)) {
      for (const std::int64_t extent : field.value().get_array()) input.add_extent(extent);
    } else if (key == "parameters") {
      read_parameters(field.value(), input);
    } else if (key == "data" && !input.data) {
      data_came_early = !has_shape || input.datatype.empty();
      if (!data_came_early) take_data(field.value());
    }
  }
  if (input.name.empty() || input.datatype.empty() || !has_shape) {
    refuse(Code::invalid, "each input needs a 'name', a 'datatype' and a 'shape'");
  }
  if (!data_came_early) return;
  object.reset().value();
  take_data(object.find_field("data"));  // Which unescapes no key again: the parser has room for each only once.
}

void read_output(od::object object, RequestOutput& output) {
  for (od::field field : object) {
    const std::string_view key = field.unescaped_key();
    if (key == "name") output.name = std::string_view(field.value().get_string());
    if (key == "parameters") read_parameters(field.value(), output);
  }
}

void read_document(od::parser& parser, std::string_view json, Request& request) {
  const char* place = "the request";
  if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
  try {
    od::document document = parser.iterate(json.data(), json.size(), json.size() + Buffer::padding);
    for (od::field field : document.get_object()) {
      const std::string_view key = field.unescaped_key();
      if (key == "id") {
        place = "'id'";
        request.id = std::string_view(field.value().get_string());
      } else if (key == "parameters") {
        place = "'parameters'";
        read_parameters(field.value(), request);
      } else if (key == "inputs") {
        place = "'inputs'";
        for (od::object input : field.value().get_array()) read_input(input, request);
      } else if (key == "outputs") {
        place = "'outputs'";
        for (od::object output : field.value().get_array()) read_output(output, request.add_output());
      }
    }
    if (document.current_location().error() == simdjson::SUCCESS) {
      refuse(Code::invalid, "failed to parse the request JSON: there is more after its end");
    }
  } catch (const simdjson::simdjson_error& error) {
    refuse(Code::invalid, "failed to parse the request JSON, in or after {}: {}", place, error.what());
  }
}

template <class T>
void append_number(std::string& out, T number) {
  if constexpr (std::is_same_v<T, bool>) {
    out += number ? "true" : "false";
  } else if (!std::isfinite(number)) {
    out += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  } else {
    char digits[32];
    const std::string_view text(digits, std::to_chars(digits, std::end(digits), number).ptr);
    out += text;
    // So that a reader keeps it a float, and keeps the sign of a zero.
    if (std::is_floating_point_v<T> && text.find_first_of(".e") == text.npos) out += ".0";
  }
}

void end_list(std::string& out) {
  if (out.back() == ',') out.pop_back();
  out += ']';
}

template <class T>
void append_numbers(std::string& out, std::string_view data) {
  out += '[';
  for (std::size_t i = 0; i < data.size() / sizeof(T); ++i) {
    append_number(out, element_at<T>(data, i));
    out += ',';
  }
  end_list(out);
}

void append_data(std::string& out, const ReplyOutput& output) {
  if (output.datatype != bytes_type) {
    return with_type(dtype_for(output.datatype), "sent as JSON",
                     [&]<class T>(T) { append_numbers<T>(out, output.data); });
  }
  out += '[';
  for (std::string_view rest = output.data; !rest.empty(); out += ',') append_quoted(out, take_bytes_element(rest));
  end_list(out);
}

}  // namespace

void read_json_request(std::string_view body, std::size_t json_size, Request& request) {
  constexpr std::size_t most_kept = std::size_t{4} << 20;
  thread_local od::parser kept;
  if (json_size <= most_kept) {
    read_document(kept, body.substr(0, json_size), request);
  } else {
    od::parser own;
    read_document(own, body.substr(0, json_size), request);
  }
  std::string_view binary = body.substr(json_size);
  for (RequestInput& input : request.inputs) {
    if (!input.binary_size) continue;
    if (input.data) refuse(Code::invalid, "input '{}' has both 'data' and 'binary_data_size'", input.name);
    if (*input.binary_size > binary.size()) {
      refuse(Code::invalid, "input '{}' has a binary_data_size of {}, and only {} bytes are left", input.name,
             *input.binary_size, binary.size());
    }
    input.data = binary.substr(0, *input.binary_size);
    binary.remove_prefix(*input.binary_size);
  }
  if (!binary.empty()) refuse(Code::invalid, "{} bytes after the JSON belong to no input", binary.size());
}

void write_json_reply(const Reply& reply, std::string& out) {
  out += '{';
  if (!reply.id.empty()) {
    append_quoted(out += "\"id\":", reply.id);
    out += ',';
  }
  append_quoted(out += "\"model_name\":", reply.model);
  append_quoted(out += ",\"model_version\":", reply.version);
  out += ",\"outputs\":[";
  for (const ReplyOutput& output : reply.outputs) {
    append_quoted(out += "{\"name\":", output.name);
    append_quoted(out += ",\"datatype\":", output.datatype);
    append_shape(out += ",\"shape\":", output.shape);
    if (is_binary(output)) {
      append_number(out += ",\"parameters\":{\"binary_data_size\":", output.data.size());
      out += '}';
    } else if (output.shared.region.empty()) {
      append_data(out += ",\"data\":", output);
    }
    out += "},";
  }
  end_list(out);
  out += '}';
}

void write_detections(const Reply& reply, std::string& out) {
  const auto named = [&](std::string_view name) -> const ReplyOutput& {
    const auto found = std::ranges::find(reply.outputs, name, &ReplyOutput::name);
    if (found == reply.outputs.end()) refuse(Code::invalid, "the model's configuration hides its '{}'", name);
    return *found;
  };
  const ReplyOutput& keypoints = named("keypoints");
  constexpr std::size_t point = 2 * sizeof(float);
  out += '[';
  for (std::int64_t i = 0; i < keypoints.shape.at(0); ++i) {
    append_numbers<float>(out += "{\"box\":", named("boxes").data.substr(i * 2 * point, 2 * point));
    append_number(out += ",\"score\":", element_at<float>(named("scores").data, i));
    const auto label = element_at<std::uint32_t>(named("labels").data, i);
    append_number(out += ",\"label\":", label);
    append_quoted(out += ",\"name\":",
                  label < reply.class_names->size() ? (*reply.class_names)[label] : std::to_string(label));
    out += ",\"keypoints\":[";
    for (std::int64_t k = 0; k < keypoints.shape.at(1); ++k, out += ',') {
      append_numbers<float>(out, keypoints.data.substr((i * keypoints.shape[1] + k) * point, point));
    }
    end_list(out);
    out += "},";
  }
  end_list(out);
}

}  // namespace treadle::server
