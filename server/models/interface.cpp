#include "models/interface.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/datatype.hpp"
#include "base/text.hpp"
#include "models/config.hpp"
#include "treadle/model.hpp"

namespace treadle::server {
namespace {

namespace fs = std::filesystem;

// What a model with a batch axis reports when nothing was stated. Larger requests are served too.
constexpr std::int64_t reported_batch = 1024;

std::string config_type(std::string_view datatype) {
  if (datatype.starts_with("FP8")) return "TYPE_INVALID";
  return "TYPE_" + std::string(datatype == bytes_type ? "STRING" : datatype);
}

// The model's inputs or outputs, less those that are a sequence's state.
struct Side {
  const char* role;
  std::vector<TensorSpec> specs;

  [[nodiscard]] std::size_t find(const std::string& name) const {
    const auto found = std::ranges::find(specs, name, &TensorSpec::name);
    if (found != specs.end()) return found - specs.begin();
    refuse(Code::invalid, "the configuration names {} '{}', and the model has, apart from any state, {}", role, name,
           quoted_names(specs));
  }

  TensorSpec take(const std::string& name) {
    const auto found = specs.begin() + find(name);
    TensorSpec spec = std::move(*found);
    specs.erase(found);
    return spec;
  }
};

void add_state(const Json& state, bool batched, Side& inputs, Side& outputs, SequenceRules& rules) {
  const TensorSpec spec = inputs.take(text_at(state, "input_name"));
  const bool has_rows =
      !inputs.specs.empty() && !inputs.specs.front().shape.empty() && inputs.specs.front().shape.front() == -1;
  rules.state[spec.name] = outputs.take(text_at(state, "output_name")).name;
  // State starts as zeros, with the step's one row, and empty on any axis that grows.
  Shape start(spec.shape.begin() + (batched && !spec.shape.empty() ? 1 : 0), spec.shape.end());
  const bool varies_in_rows = !batched && has_rows && std::ranges::count(start, -1) == 1;
  std::ranges::replace(start, -1, varies_in_rows ? 1 : 0);
  const Json& first = state.at("initial_state").empty() ? state : state.at("initial_state").front();
  Shape stated = first.at("dims");
  std::ranges::replace(stated, -1, 1);  // As Triton does.
  if (stated != start) {
    refuse(Code::invalid, "Treadle cannot honour dims {} for the start of state '{}', which starts as {}",
           first.at("dims").dump(), spec.name, shape_text(start));
  }
}

Control control_of(const Json& input, const Side& inputs) {
  static const std::map<std::string, Control::Kind> kinds{{"CONTROL_SEQUENCE_START", Control::Kind::start},
                                                          {"CONTROL_SEQUENCE_END", Control::Kind::end},
                                                          {"CONTROL_SEQUENCE_READY", Control::Kind::ready},
                                                          {"CONTROL_SEQUENCE_CORRID", Control::Kind::id}};
  const std::size_t position = inputs.find(text_at(input, "name"));
  TensorSpec spec = inputs.specs[position];
  std::ranges::replace(spec.shape, -1, 1);
  if (input.at("control").size() != 1 || spec.shape != Shape(spec.shape.size(), 1)) {
    refuse(Code::invalid, "control_input '{}' must have one control and one element", spec.name);
  }
  const Json& stated = input.at("control").front();
  const auto kind = kinds.find(text_at(stated, "kind"));
  if (kind == kinds.end()) refuse(Code::invalid, "Treadle cannot honour the kind of control_input '{}'", spec.name);
  Control control{kind->second, std::move(spec), position};
  for (const char* key : {"int32_false_true", "fp32_false_true"}) {
    if (stated.at(key).size() != 2) continue;
    control.when_false = stated.at(key)[0];
    control.when_true = stated.at(key)[1];
  }
  if (const Json& flags = stated.at("bool_false_true"); flags.size() == 2) {
    control.when_false = flags[0].get<bool>();
    control.when_true = flags[1].get<bool>();
  }
  return control;
}

SequenceRules rules_of(const Json& batching, bool batched, Side& inputs, Side& outputs) {
  SequenceRules rules;
  for (const Json& state : batching.at("state")) add_state(state, batched, inputs, outputs, rules);
  for (const Json& input : batching.at("control_input")) rules.controls.push_back(control_of(input, inputs));
  if (const double idle = batching.at("max_sequence_idle_microseconds"); idle > 0) rules.idle_seconds = idle / 1e6;
  return rules;
}

Port own_port(const Side& side, std::size_t position) {
  const TensorSpec& spec = side.specs[position];
  return {
      .name = spec.name, .datatype = datatype_of(spec.dtype), .shape = spec.shape, .spec = spec, .position = position};
}

void require_same_elements(const Port& port) {
  const auto measure = [](const Shape& shape) {
    double fixed = 1;
    for (const std::int64_t extent : shape) fixed *= extent == -1 ? 1 : extent;
    return std::pair(fixed, std::ranges::count(shape, -1));
  };
  if (measure(port.shape) != measure(*port.reshape)) {
    refuse(Code::invalid, "'{}' cannot be reshaped between {} and {}", port.name, shape_text(port.shape),
           shape_text(*port.reshape));
  }
}

Port stated_port(const Json& stated, const Side& side, bool batched, const fs::path& folder) {
  Port port = own_port(side, side.find(text_at(stated, "name")));
  if (!stated.value("label_filename", "").empty()) {
    port.labels = lines_of(read_text(file_inside(folder, stated, "label_filename")));
  }
  const std::string type = text_at(stated, "data_type");
  if (type == config_type(bytes_type) && port.takes_bytes() && side.role == std::string_view("input")) return port;
  if (type != "TYPE_INVALID" && type != config_type(port.datatype)) {
    refuse(Code::invalid, "the configuration makes {} '{}' {}, and the model has {}", side.role, port.name, type,
           config_type(port.datatype));
  }
  if (stated.at("dims").empty()) return port;

  const auto with_batch = [&](const Json& dims) {
    Shape shape(batched ? 1 : 0, -1);
    for (const std::int64_t extent : dims) shape.push_back(extent);
    if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < -1; })) {
      refuse(Code::invalid, "the dims of '{}' must each be -1 or more", port.name);
    }
    return shape;
  };
  port.stated = true;
  port.shape = with_batch(stated.at("dims"));
  if (stated.contains("reshape")) {
    port.reshape = with_batch(stated.at("reshape").at("shape"));
    require_same_elements(port);
  } else if (port.spec.shape.empty() && port.shape == Shape{1}) {
    port.reshape.emplace();  // dims cannot be empty, so [1] stands for a scalar.
  }
  const Shape& inner = port.reshape ? *port.reshape : port.shape;
  if (!std::ranges::equal(inner, port.spec.shape, [](auto a, auto b) { return a == b || a == -1 || b == -1; })) {
    refuse(Code::invalid, "the configuration gives {} '{}' the shape {}, and the model has {}", side.role, port.name,
           shape_text(inner), shape_text(port.spec.shape));
  }
  return port;
}

void add_ports(Interface& face, const Json& fields, const Side& inputs, const Side& outputs, const fs::path& folder) {
  for (const Json& port : fields.at("input")) face.inputs.push_back(stated_port(port, inputs, face.batched, folder));
  for (const Json& port : fields.at("output")) face.outputs.push_back(stated_port(port, outputs, face.batched, folder));
  for (std::size_t i = 0; i < inputs.specs.size(); ++i) {
    const auto uses = std::ranges::count(face.inputs, i, &Port::position) +
                      (face.sequences ? std::ranges::count(face.sequences->controls, i, &Control::position) : 0);
    if (uses > 1) refuse(Code::invalid, "the configuration names input '{}' twice", inputs.specs[i].name);
    if (uses == 0) face.inputs.push_back(own_port(inputs, i));
  }
  // As in Triton, a list of outputs hides the rest.
  for (std::size_t i = 0; fields.at("output").empty() && i < outputs.specs.size(); ++i) {
    face.outputs.push_back(own_port(outputs, i));
  }
}

void settle_batching(Interface& face) {
  const auto every_port = [&](auto holds) {
    return std::ranges::all_of(face.inputs, holds) && std::ranges::all_of(face.outputs, holds);
  };
  if (face.batched && !every_port([](const Port& port) { return !port.shape.empty(); })) {
    refuse(Code::invalid, "max_batch_size is above 0, and the model has a tensor with no axis for the batch");
  }
  face.batched = face.batched || (!face.sequences && every_port([](const Port& port) {
                   return !port.stated && port.shape.size() > 1 && port.shape.front() == -1;
                 }));
}

void recognise_detector(Interface& face, const Model& model) {
  const Json metadata = Json::parse(model.metadata(), nullptr, false);
  face.detects = face.inputs.size() == 1 && face.inputs.front().name == "picture" &&
                 face.inputs.front().takes_bytes() && metadata.contains("family");
  if (!face.detects) return;
  face.class_names = metadata.value("names", std::vector<std::string>());
  face.inputs.front().datatype = bytes_type;
  face.inputs.front().shape = {1};
}

void read_queueing(Interface& face, const Json& batching) {
  constexpr std::uint64_t most = std::uint64_t{1} << 40;
  if (const std::uint64_t level = batching.at("default_priority_level"); level > 0) {
    face.usual_priority = std::min(level, most);
  }
  const Json queue = batching.value("default_queue_policy", Json::object());
  const auto timeout = queue.value("default_timeout_microseconds", std::uint64_t{0});
  if (timeout > 0 && queue.at("timeout_action") == "REJECT") face.usual_timeout.emplace(std::min(timeout, most));
}

std::string completed(Json fields, const Interface& face) {
  fields["platform"] = face.platform;
  if (face.batched && face.max_batch == 0) fields["max_batch_size"] = reported_batch;
  if (!fields.contains("version_policy")) fields["version_policy"]["latest"]["num_versions"] = 1;
  if (face.batched && !face.sequences) fields.emplace("dynamic_batching", Json::object());
  for (const auto& [side, ports] : {std::pair{"input", &face.inputs}, {"output", &face.outputs}}) {
    for (std::size_t i = 0; i < ports->size(); ++i) {
      const Port& port = (*ports)[i];
      Json& entry = fields[side][i];
      entry["name"] = port.name;
      entry["data_type"] = config_type(port.datatype);
      entry["dims"] = Shape(port.shape.begin() + (face.batched ? 1 : 0), port.shape.end());
    }
  }
  return to_json_text(from_json_text("ModelConfig", to_json_text(fields)));
}

}  // namespace

Interface interface_of(const Model& model, const Config& config, const fs::path& file) {
  const Json& fields = config.fields();
  Interface face{.platform = text_at(fields, "platform"), .max_batch = fields.at("max_batch_size")};
  face.batched = face.max_batch > 0;
  if (face.platform.empty()) {
    const bool python = file.extension().string().starts_with(".py");
    face.platform = python ? "python" : file.extension() == ".onnx" ? "onnxruntime_onnx" : "tensorrt_plan";
  }
  Side inputs{"input", model.inputs()};
  Side outputs{"output", model.outputs()};
  if (fields.contains("sequence_batching")) {
    face.sequences = rules_of(fields.at("sequence_batching"), face.batched, inputs, outputs);
  }
  if (fields.contains("dynamic_batching")) read_queueing(face, fields.at("dynamic_batching"));
  add_ports(face, fields, inputs, outputs, config.folder());
  settle_batching(face);
  recognise_detector(face, model);
  face.config = completed(fields, face);
  return face;
}

}  // namespace treadle::server
