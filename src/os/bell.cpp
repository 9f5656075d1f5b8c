#include "os/bell.hpp"

#include <sys/eventfd.h>

#include <cerrno>

namespace treadle::os {

Bell::Bell() : event_(eventfd(0, EFD_CLOEXEC), "making an event descriptor") {}

void Bell::ring() const noexcept { eventfd_write(descriptor(), 1); }

void Bell::wait() const noexcept {
  for (eventfd_t rings = 0; eventfd_read(descriptor(), &rings) != 0 && errno == EINTR;) {
  }
}

}  // namespace treadle::os
