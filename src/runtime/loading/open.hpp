// Makes models out of engines. Every function is safe from any thread.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/engine.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/loading/options.hpp"
#include "runtime/model_state.hpp"
#include "treadle/model.hpp"

namespace treadle::runtime {

/// Throws the error that is being handled, with its message starting with `name`.
[[noreturn]] void rethrow_for(const std::string& name);

/// Runs one load, or a step of one: exit waits for it, and its errors start with `name`.
auto guarded_load(const std::string& name, const auto& load) {
  return quiet_at_exit([&] {
    try {
      const Admission::Ticket loading = hold_off_exit();
      return load();
    } catch (const std::exception&) {
      rethrow_for(name);
    }
  });
}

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
