#include "models/config.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "base/datatype.hpp"
#include "base/text.hpp"

namespace treadle::server {
namespace {

namespace fs = std::filesystem;

// What a model with a batch axis reports when nothing was stated. Larger requests are served too.
constexpr std::int64_t reported_batch = 1024;

std::string text_at(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

std::string config_type(std::string_view datatype) {
  if (datatype.starts_with("FP8")) return "TYPE_INVALID";
  return "TYPE_" + std::string(datatype == bytes_type ? "STRING" : datatype);
}

// A client may send a configuration, so no name in one may lead out of the model's folder.
fs::path inside(const fs::path& folder, const Json& object, const char* key) {
  const std::string name = text_at(object, key);
  const fs::path relative(name);
  if (folder.empty() || relative.is_absolute() || std::count(relative.begin(), relative.end(), "..") > 0 ||
      name.find('\0') != name.npos) {
    refuse(Code::invalid, "{} '{}' is not a file in the model's folder", key, name);
  }
  return folder / relative;
}

void refuse_unsupported(const Json& fields) {
  static const std::set<std::string> engines{"", "tensorrt", "tensorrt_plan", "onnxruntime", "onnxruntime_onnx"};
  for (const char* key : {"platform", "backend"}) {
    if (!engines.contains(text_at(fields, key))) {
      refuse(Code::invalid, "Treadle cannot honour {} '{}': a repository's models are TensorRT plans or ONNX", key,
             text_at(fields, key));
    }
  }
  if (fields.value("/model_transaction_policy/decoupled"_json_pointer, false)) {
    refuse(Code::invalid, "Treadle cannot honour 'decoupled'");
  }
  if (fields.at("max_batch_size") < 0) refuse(Code::invalid, "max_batch_size is negative");
  for (const char* side : {"input", "output"}) {
    for (const Json& port : fields.at(side)) {
      for (const std::string key : {"optional", "allow_ragged_batch", "is_non_linear_format_io", "is_shape_tensor"}) {
        // A batched shape tensor has the number of rows put before its values.
        if (!port.value(key, false) || (key == "is_shape_tensor" && fields.at("max_batch_size") == 0)) continue;
        refuse(Code::invalid, "Treadle cannot honour '{}' of {} '{}'", key, side, text_at(port, "name"));
      }
    }
  }
}

// The model's inputs or outputs, less those that are a sequence's state.
struct Side {
  const char* role;
  std::vector<TensorSpec> specs;

  [[nodiscard]] std::size_t find(const std::string& name) const {
    const auto found = std::ranges::find(specs, name, &TensorSpec::name);
    if (found != specs.end()) return found - specs.begin();
    std::string names;
    for (const TensorSpec& spec : specs) names += (names.empty() ? "'" : ", '") + spec.name + "'";
    refuse(Code::invalid, "the configuration names {} '{}', and the model has, apart from any state, {}", role, name,
           names);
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
    port.labels = lines_of(read_text(inside(folder, stated, "label_filename")));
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

std::int64_t version_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number > 0 && text.front() != '0' ? number : 0;
}

bool is_model_file(const fs::path& path) {
  static const std::set<fs::path> extensions{".engine", ".plan", ".trt", ".onnx"};
  return extensions.contains(path.extension());
}

Config::Config(const std::string& name, fs::path folder, const std::string& replacement) : folder_(std::move(folder)) {
  const fs::path file = folder_ / "config.pbtxt";
  Json fields = !replacement.empty()
                    ? from_json_text("ModelConfig", replacement)
                    : from_pbtxt("ModelConfig", !folder_.empty() && exists(file) ? read_text(file) : "");
  if (const std::string stated = text_at(fields, "name"); !stated.empty() && stated != name) {
    refuse(Code::invalid, "the configuration's name is '{}', and the model's is '{}'", stated, name);
  }
  fields["name"] = name;
  refuse_unsupported(fields);
  fields_ = std::make_shared<const Json>(std::move(fields));
}

fs::path Config::file_in(const fs::path& version) const {
  if (!text_at(*fields_, "default_model_filename").empty()) {
    fs::path file = inside(version, *fields_, "default_model_filename");
    if (file.extension() == ".py" || file.filename().string().find(".py:") != std::string::npos) {
      refuse(Code::invalid, "Treadle runs a Python file only when the command line names it");
    }
    return file;
  }
  const std::string engine = text_at(*fields_, "platform") + text_at(*fields_, "backend");
  const bool onnx = engine.empty() ? !exists(version / "model.plan") : engine.starts_with("onnx");
  fs::path file = version / (onnx ? "model.onnx" : "model.plan");
  if (engine.empty() && !exists(file)) refuse(Code::invalid, "{} has no model.plan or model.onnx", version.string());
  // A model with its weights in other files is a folder of the same name.
  return is_directory(file) ? file / "model.onnx" : file;
}

std::map<std::int64_t, fs::path> Config::versions() const {
  std::set<std::int64_t> numbers;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.is_directory()) numbers.insert(version_number(entry.path().filename().string()));
  }
  numbers.erase(0);
  const Json policy = fields_->value("version_policy", Json::object());
  if (policy.contains("specific")) {
    const std::set<std::int64_t> wanted = policy.at("specific").at("versions");
    std::erase_if(numbers, [&](std::int64_t number) { return !wanted.contains(number); });
  } else if (!policy.contains("all")) {
    const auto count = policy.value("/latest/num_versions"_json_pointer, std::size_t{1});
    while (numbers.size() > count) numbers.erase(numbers.begin());
  }
  if (numbers.empty()) refuse(Code::invalid, "{} has no numbered folder that version_policy takes", folder_.string());
  std::map<std::int64_t, fs::path> files;
  for (const std::int64_t number : numbers) files[number] = file_in(folder_ / std::to_string(number));
  return files;
}

std::vector<std::string> Config::unused() const {
  std::vector<std::string> names;
  for (const std::string path :
       {"instance_group", "optimization", "parameters", "model_warmup", "response_cache", "metric_tags",
        "dynamic_batching/preferred_batch_size", "dynamic_batching/max_queue_delay_microseconds",
        "dynamic_batching/default_queue_policy/max_queue_size", "sequence_batching/direct",
        "sequence_batching/oldest"}) {
    const Json value = fields_->value(Json::json_pointer('/' + path), Json());
    if (!value.empty() && value != 0) names.push_back(path.substr(path.rfind('/') + 1));
  }
  return names;
}

Interface Config::interface(const Model& model, const fs::path& file) const {
  const Json& fields = *fields_;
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
  add_ports(face, fields, inputs, outputs, folder_);
  settle_batching(face);
  recognise_detector(face, model);
  face.config = completed(fields, face);
  return face;
}

}  // namespace treadle::server
