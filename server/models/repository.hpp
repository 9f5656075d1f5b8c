#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "models/served_model.hpp"
#include "models/sources.hpp"

namespace treadle::server {

/// The models that are served, and those that could be. Const methods are safe from any thread, and quick.
/// The others may take minutes, and are for the one thread that loads.
class Repository {
 public:
  struct Row {
    std::string name;
    /// Empty if none is loaded.
    std::string version;
    std::string state;
    std::string reason;
  };

  using Open = decltype(&open_in_worker);

  /// `defer` runs a task later on the thread that loads, where closing a model holds nobody up.
  Repository(const Settings& settings, Open open, std::function<void(std::function<void()>)> defer);

  /// An empty version is the latest. Throws a Failure if there is no such model.
  [[nodiscard]] Served find(std::string_view name, std::string_view version) const;
  [[nodiscard]] std::vector<Served> served() const;
  [[nodiscard]] std::vector<Row> index() const;
  /// Whether the first loading is over, and every model that is served can answer.
  [[nodiscard]] bool ready() const;

  /// Throws if any model fails.
  void load_all();
  /// Follows files that have changed, once they have stayed the same since the last call.
  void poll() noexcept;
  /// Throws, with whatever was being served still so. `config` is JSON to use instead of config.pbtxt, or empty.
  void load(const std::string& name, const std::string& config);
  void unload(const std::string& name);

 private:
  using Versions = std::map<std::int64_t, Served>;

  struct Entry {
    Source source;
    Versions versions;
    std::string reason;
    bool loading = false;

    bool wanted = false;
    std::string config;
    /// The files' stamp at the last look, and at the last attempt to load them.
    std::string seen;
    std::string tried;
    int absences = 0;
  };

  void look();
  void update(const std::string& name, Entry& entry, const std::string& config);
  [[nodiscard]] Versions open_versions(const std::string& name, const Entry& entry, const std::string& config) const;

  const Settings& settings_;
  Open open_;
  std::function<void(std::function<void()>)> defer_;
  std::atomic<bool> started_{false};
  std::string last_complaint_;
  /// Guards the map, and each entry's first four members, against the thread that loads, which alone writes.
  mutable std::shared_mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace treadle::server
