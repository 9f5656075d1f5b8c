#pragma once

#include "os/descriptor.hpp"

namespace treadle::os {

/// Wakes a thread that waits for it, or an event loop that watches its descriptor. Safe from any thread.
class Bell {
 public:
  Bell();

  void ring() const noexcept;
  /// Returns once it has been rung since the last wait, as it has whenever the descriptor is readable.
  void wait() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return event_.number(); }

 private:
  Descriptor event_;
};

}  // namespace treadle::os
