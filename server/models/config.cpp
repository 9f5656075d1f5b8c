#include "models/config.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace treadle::server {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

fs::path file_inside(const fs::path& folder, const Json& object, const char* key) {
  const std::string name = text_at(object, key);
  const fs::path relative(name);
  if (folder.empty() || relative.is_absolute() || std::count(relative.begin(), relative.end(), "..") > 0 ||
      name.find('\0') != name.npos) {
    refuse(Code::invalid, "{} '{}' is not a file in the model's folder", key, name);
  }
  return folder / relative;
}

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
    fs::path file = file_inside(version, *fields_, "default_model_filename");
    if (file.extension() == ".py" || file.filename().string().contains(".py:")) {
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

}  // namespace treadle::server
