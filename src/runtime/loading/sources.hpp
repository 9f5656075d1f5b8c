// Which files a model is made from.
#pragma once

#include <filesystem>
#include <functional>

#include "backend/model_file.hpp"

namespace treadle::runtime {

/// For a scope, hears of each file that a load on this thread is made from, however deep within other code that load
/// is. If the listener throws, the load fails. An inner watch hides an outer one. One thread.
class SourceWatch {
 public:
  using Listener = std::function<void(const std::filesystem::path&)>;

  explicit SourceWatch(Listener listener);
  SourceWatch(const SourceWatch&) = delete;
  SourceWatch& operator=(const SourceWatch&) = delete;
  ~SourceWatch();

  /// Tells this thread's watch, if it has one.
  static void tell(const std::filesystem::path& file);

 private:
  Listener listener_;
  const Listener* outer_;
};

/// Reads a plan or an ONNX file, and tells the watch of it and of its external weights. Safe from any thread.
[[nodiscard]] backend::ModelFile read_model(const std::filesystem::path& path);

}  // namespace treadle::runtime
