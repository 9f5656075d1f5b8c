// The subcommands, and what each is told. They run on the main thread, print their results, and throw on failure.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "treadle/detector.hpp"

namespace treadle::cli {

/// The process's exit status.
enum class Status { done, failed, bad_input, partly_failed, out_of_memory, device_lost };

struct ModelArguments {
  std::filesystem::path path;
  LoadOptions options;
  /// Files that hold one request.
  std::vector<std::string> example;
  /// The values of trtexec's flags of these names.
  std::string shapes, min_shapes, opt_shapes, max_shapes;
};

struct RunArguments {
  std::vector<std::string> inputs;
  std::filesystem::path output;
};

struct DetectArguments {
  std::vector<std::string> pictures;
  DetectorOptions options;
  /// A file of the classes' names, and a folder for drawn copies.
  std::filesystem::path names, draw;
  bool overwrite = false;
};

struct BenchArguments {
  std::vector<int> callers;
  std::vector<double> rates;
  double seconds = 1;
  std::filesystem::path plot;
};

struct BuildArguments {
  std::filesystem::path output;
  bool keep_metadata = false;
};

Status inspect(const ModelArguments& model, bool json);
Status run(const ModelArguments& model, const RunArguments& arguments, bool json);
Status detect(const ModelArguments& model, const DetectArguments& arguments);
Status bench(const ModelArguments& model, const BenchArguments& arguments, bool json);
Status build(const ModelArguments& model, const BuildArguments& arguments, bool json);
Status doctor(bool json);

}  // namespace treadle::cli
