#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "backend/tensorrt/api.hpp"
#include "gate.hpp"

namespace treadle::standin {

/// What the stand-in has seen of the plans of one description. Safe from any thread; lives as long as the process.
struct Probe {
  [[nodiscard]] static Probe& of(const std::string& description);

  /// Every run passes this, on its stream.
  Gate runs_gate;
  /// Deserialising passes this.
  Gate load_gate;
  std::atomic<int> live_engines{0};
  std::atomic<int> live_contexts{0};
  std::atomic<int> contexts_made{0};
  /// Calls into TensorRT to run; replaying a graph is none.
  std::atomic<int> enqueues{0};
  std::atomic<int> profiled_enqueues{0};
  std::atomic<int> runs{0};
  std::atomic<int> urgent_runs{0};
  /// A bit for each card that has run it.
  std::atomic<std::uint64_t> cards{0};
};

/// A TensorRT for toys on simulated cards, which ends the process on any use that NVIDIA's forbids.
/// Safe from any thread.
class StrictTensorRT final : public backend::trt::Library {
 public:
  /// The one that `install` has Treadle find.
  [[nodiscard]] static const std::shared_ptr<StrictTensorRT>& get();
  static void install();

  /// The bytes of a plan for a toy, as TensorRT 10.`minor` would write them.
  [[nodiscard]] static std::string plan_of(const std::string& description, int minor = 3);

  std::string version() override { return rtx ? "TensorRT-RTX 1.4.0" : "TensorRT 10." + std::to_string(minor) + ".0"; }
  std::string route() override { return "a strict stand-in"; }
  void load_plugin_library(const std::filesystem::path& path) override;
  std::unique_ptr<backend::trt::Engine> deserialize(std::string_view plan, bool allow_host_code) override;
  /// Builds the toy that the file names as "<toy DESCRIPTION>", anywhere in its bytes.
  std::string build(const std::filesystem::path& onnx, const std::map<std::string, ShapeRange>& ranges,
                    bool half) override;

  std::atomic<int> minor{3};
  std::atomic<bool> rtx{false};
  std::atomic<int> builds{0};
  /// Builds give wrong answers, and say nothing.
  std::atomic<bool> builds_wrongly{false};
  std::atomic<bool> refuses_to_build{false};
  std::atomic<int> plugin_libraries{0};
};

}  // namespace treadle::standin
