#pragma once

#include <atomic>

#include "base/settings.hpp"
#include "inference/sequences.hpp"
#include "inference/shared_memory.hpp"
#include "models/repository.hpp"
#include "net/loop.hpp"

namespace treadle::server {

/// What all connections share. It lives as long as the process, and each member states its own threading rule.
struct Server {
  explicit Server(Settings given, Repository::Open open = open_in_worker)
      : settings(std::move(given)),
        repository(settings, open, [this](Loop::Task task) { loader.post(std::move(task)); }),
        sequences(settings.max_sequences) {}

  const Settings settings;
  /// Loads and closes models, one at a time.
  Loop loader;
  /// Asks the workers for their statistics, and does whatever else may wait a little.
  Loop reporter;
  Repository repository;
  Sequences sequences;
  SharedMemory shared_memory;
  std::atomic<bool> draining{false};
};

}  // namespace treadle::server
