#include <cstdio>

#include "worker/host.hpp"

int main() try { treadle::worker::serve(treadle::os::supervise()); } catch (const std::exception& error) {
  std::fprintf(stderr, "treadle-worker: %s\n", error.what());
  return 2;
}
