#include "os/busy_core.hpp"

#include <atomic>

#include "os/process.hpp"

namespace treadle::os {
namespace {

std::atomic<int>& count() { return per_process<std::atomic<int>>(); }

}  // namespace

BusyCore::BusyCore() noexcept { ++count(); }
BusyCore::~BusyCore() { --count(); }

int BusyCore::spare() noexcept { return cores() / 2 - count(); }

}  // namespace treadle::os
