// Makes models out of engines. Every function is safe from any thread.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/engine.hpp"
#include "runtime/model_state.hpp"
#include "treadle/model.hpp"

namespace treadle::runtime {

/// What `LoadOptions::devices` asks for.
struct Placement {
  /// Checks all the options. Throws InvalidInput.
  explicit Placement(const LoadOptions& options);

  /// Whether the CPU will do where there is no card, or the card will not.
  bool automatic = false;
  /// Empty for the CPU.
  std::vector<int> cards;
};

/// Runs one load: exit waits for it, and its errors start with `name`.
[[nodiscard]] Model guarded_load(const std::string& name, const std::function<Model()>& load);

/// Runs the trials, unless `before_tuning` throws.
[[nodiscard]] Model open_replicas(const std::string& name, std::vector<std::unique_ptr<Replica>> replicas,
                                  LoadOptions options, const std::string& note = "",
                                  const std::function<void(ModelState&)>& before_tuning = {});

[[nodiscard]] Model open_on_host(const std::string& name, std::unique_ptr<backend::HostEngine> engine,
                                 const LoadOptions& options, const std::string& note = "");
/// A whole load, of a function on the host.
[[nodiscard]] Model open_function(const std::string& name, BatchFunction function, backend::Facts facts,
                                  const LoadOptions& options);
[[nodiscard]] Model open_on_cards(const std::string& name, const std::vector<int>& cards,
                                  const backend::CardLoader& loader, const LoadOptions& options);

}  // namespace treadle::runtime
