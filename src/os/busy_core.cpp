#include "os/busy_core.hpp"

#include <atomic>

#include "os/process.hpp"

namespace treadle::os {
namespace {

struct BusyCores {
  std::atomic<int> count{0};
};

std::atomic<int>& count() { return per_process<BusyCores>().count; }

}  // namespace

BusyCore::BusyCore() noexcept { ++count(); }
BusyCore::~BusyCore() { --count(); }

int BusyCore::spare() noexcept { return cores() / 2 - count(); }

}  // namespace treadle::os
