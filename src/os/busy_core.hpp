#pragma once

namespace treadle::os {

/// Counts this thread, for a scope, among those that keep a core busy with a copy or a busy wait. They may have half
/// the cores between them; a busy wait beyond that delays the threads that have work. Safe from any thread.
class BusyCore {
 public:
  BusyCore() noexcept;
  BusyCore(const BusyCore&) = delete;
  BusyCore& operator=(const BusyCore&) = delete;
  ~BusyCore();

  /// How many more there is room for. Negative where there are too many.
  [[nodiscard]] static int spare() noexcept;
};

}  // namespace treadle::os
