// A model's file, with whatever stands before a plan, and an entry of the cache.
#include <fstream>

#include "backend/cache.hpp"
#include "backend/model_file.hpp"
#include "core/digest.hpp"
#include "target.hpp"
#include "treadle/errors.hpp"

namespace treadle::fuzz {
namespace {

void read_as_model(std::string_view bytes, const char* name) {
  try {
    const auto file = backend::ModelFile::parse(scratch_folder() / "model" / name, std::string(bytes));
    require(bytes.ends_with(file.bytes), "only a prefix is removed");
    require(file.metadata.starts_with('{'), "the metadata is an object");
    std::ignore = backend::builder_of(file.bytes);
    for (const auto& weights : file.weight_files()) require(is_regular_file(weights), "weights are files");
  } catch (const ModelError&) {
    return;
  }
}

void read_as_cache_entry(std::string_view bytes) {
  std::ofstream(scratch_folder() / (digest("key") + ".plan"), std::ios::binary) << bytes;
  const auto found = backend::Cache(scratch_folder()).find("plan", "key");
  require(!found || digest(*found) + *found == bytes, "a damaged entry reads as missing");
}

std::string onnx_with_weights_at(const std::string& location) {
  return std::string("\x08\x09\x0a\x08location\x12") + static_cast<char>(location.size()) + location;
}

}  // namespace

std::vector<std::string> samples() {
  const std::string plan = "ftrt" + std::string(20, '\1') + "\x0a\x03\x01 and the rest";
  return {plan,
          backend::metadata_prefix(R"({"names": {"0": "cat"}, "imgsz": [640, 640]})") + plan,
          std::to_string(plan.size()) + "\r\n" + plan,
          "version https://git-lfs.github.com/spec/v1\n",
          onnx_with_weights_at("weights.bin"),
          onnx_with_weights_at("../" + digest("key") + ".plan"),
          digest("content") + "content"};
}

void feed(std::string_view bytes) {
  create_directory(scratch_folder() / "model");
  read_as_cache_entry(bytes);
  for (const char* name : {"a.engine", "a.onnx", "a"}) read_as_model(bytes, name);
}

}  // namespace treadle::fuzz
