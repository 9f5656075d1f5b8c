#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "treadle/options.hpp"

namespace treadle::cli {

/// A model's engine with none of Treadle's runtime around it, to compare with. `call` and `rate` never overlap.
class BareEngine {
 public:
  virtual ~BareEngine() = default;

  /// The usual hand-written wrapper: one context, and a lock around copying in, running and copying out.
  /// Safe from any thread.
  virtual void call(const std::vector<Tensor>& request) = 0;
  /// Runs a second, on this many streams or threads, with the batch already where the engine reads it. Nothing where
  /// that cannot be done. For each batch, ask for one stream first, and then for more and more.
  [[nodiscard]] virtual std::optional<double> rate(const std::vector<Tensor>& batch, int streams, double seconds) = 0;
};

[[nodiscard]] std::unique_ptr<BareEngine> bare_engine_on_host(const std::filesystem::path& onnx);
[[nodiscard]] std::unique_ptr<BareEngine> bare_engine_on_card(const std::filesystem::path& path,
                                                              const LoadOptions& options);

}  // namespace treadle::cli
