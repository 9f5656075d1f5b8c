#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::backend {

/// A model's file, read and told apart by content. Constant once made, and then safe from any thread.
struct ModelFile {
  enum class Format { plan, onnx };

  /// Throws ModelError, saying what the file seems to be, where it is no model.
  [[nodiscard]] static ModelFile read(const std::filesystem::path& path);
  /// The same, for bytes already read.
  [[nodiscard]] static ModelFile parse(std::filesystem::path path, std::string bytes);

  /// The files that hold an ONNX model's external weights.
  [[nodiscard]] std::vector<std::filesystem::path> weight_files() const;
  /// A digest of the content, with those files'.
  [[nodiscard]] std::string fingerprint() const;

  std::filesystem::path path;
  Format format = Format::plan;
  /// Without whatever stood before a plan.
  std::string bytes;
  /// The JSON object that stood before a plan.
  std::string metadata = "{}";
  /// For a plan built from ONNX, the tensors' names in that file's order, which TensorRT does not keep.
  std::vector<std::string> order;
};

/// What to write before a plan, so that `ModelFile` and Ultralytics find this JSON object there.
[[nodiscard]] std::string metadata_prefix(std::string_view json);

/// Such as "TensorRT 10.3.0", from a plan's undocumented header; empty where that does not say. For messages only.
[[nodiscard]] std::string builder_of(std::string_view plan);

}  // namespace treadle::backend
