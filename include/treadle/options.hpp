#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/io.hpp"

namespace treadle {

/// The shapes that one input may take. `opt`, the shape to tune a new plan for, may be left empty.
struct ShapeRange {
  Shape min;
  Shape opt;
  Shape max;
};

/// Every default is meant to be left alone.
struct LoadOptions {
  /// "auto", "cpu", "cuda" or "cuda:N". With several cards, each request goes to the least loaded.
  std::vector<std::string> devices{"auto"};
  /// One valid request, in the model's order, for a model that rejects invented values.
  std::vector<Tensor> example;
  /// Gives the example once the model's inputs are known, in place of `example`.
  std::function<std::vector<Tensor>(const std::vector<TensorSpec>& inputs)> make_example;
  /// Inputs whose length may be padded, and the value to pad each with. Checked by a trial.
  std::map<std::string, double> pad;
  /// The most card memory, in bytes, that the model's weights, contexts, arenas and buffers may take. 0 is no limit.
  std::size_t memory_limit = 0;
  /// How many requests may be waiting or running at once. 0 chooses.
  std::size_t max_queue = 0;

  /// Whether the model runs in a supervised worker process, which is replaced after a fault and shared across forks.
  bool isolated = false;
  /// How long an isolated model may hold requests and end none, before its worker counts as hung.
  std::chrono::nanoseconds hang_timeout = std::chrono::seconds(60);

  /// Shape ranges by input name, for building a plan from ONNX, and for PyTorch.
  std::map<std::string, ShapeRange> shapes;
  /// "fp16" lets a plan built from ONNX use half precision. Empty or "fp32" keeps the file's own types.
  std::string precision;
  /// Whether a plan built from ONNX is compared with ONNX Runtime before it is trusted.
  bool verify = true;
  /// Where built plans and compiled kernels are kept. Empty means $TREADLE_CACHE, or the user's cache folder.
  std::filesystem::path cache;
  /// Told of each slow step of loading, from any thread.
  std::function<void(std::string_view)> progress;
  /// Told when a model ends up on the CPU beside a GPU. Empty means a line on the standard error stream.
  std::function<void(std::string_view)> warn;

  /// TensorRT plugin libraries to load first.
  std::vector<std::filesystem::path> plugins;
  /// Whether code from the file may run: a Python file's, or the host code of a version-compatible plan.
  bool allow_host_code = false;

  /// Overrides of what is otherwise measured at load; 0 chooses.
  bool batch = true;
  bool graphs = true;
  int lanes = 0;
  std::int64_t max_batch = 0;
};

struct CallOptions {
  /// Higher runs sooner. From 1 to 5, the work also goes ahead of other models' with less on the card.
  int priority = 0;
  /// Counted from the call. Past it, the request ends with DeadlineExceeded.
  std::optional<std::chrono::nanoseconds> timeout;
  /// Whether to wait for room in a full queue. If not, the call throws Overloaded.
  bool wait = true;
  /// Called every 50 ms while this thread waits. If it throws, the request is given up and the exception passes on.
  void (*while_waiting)() = nullptr;
  /// This thread has more to send at once, so other threads take over what they can of each request's work.
  bool streaming = false;
};

}  // namespace treadle
