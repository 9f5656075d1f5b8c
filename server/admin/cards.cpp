#include "admin/cards.hpp"

#include <dlfcn.h>

namespace treadle::server {
namespace {

// Says whether the call worked.
template <class... Arguments>
bool call_nvml(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

}  // namespace

std::vector<CardReading> read_cards() {
  static const bool started = call_nvml("nvmlInit_v2");
  std::vector<CardReading> cards;
  void* card = nullptr;
  for (unsigned index = 0; started && call_nvml("nvmlDeviceGetHandleByIndex_v2", index, &card); ++index) {
    // What a card does not report stays 0.
    char uuid[96] = {};
    struct {
      unsigned cores, memory;
    } percent{};
    struct {
      unsigned long long total, free, used;
    } bytes{};
    unsigned milliwatts = 0;
    call_nvml("nvmlDeviceGetUUID", card, +uuid, unsigned{sizeof uuid});
    call_nvml("nvmlDeviceGetUtilizationRates", card, &percent);
    call_nvml("nvmlDeviceGetMemoryInfo", card, &bytes);
    call_nvml("nvmlDeviceGetPowerUsage", card, &milliwatts);
    cards.push_back({uuid, percent.cores / 100.0, milliwatts / 1000.0, static_cast<double>(bytes.used),
                     static_cast<double>(bytes.total)});
  }
  return cards;
}

}  // namespace treadle::server
