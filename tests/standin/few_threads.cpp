// Preloaded into a program and its workers, it makes threads scarce. While the file that TREADLE_TEST_THREADS names
// exists, it holds how many threads a process may have started in all, and then the id of a process that is spared.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                                             void* (*body)(void*), void* argument) noexcept {
  static std::atomic<int> started{0};
  std::ifstream limit(std::getenv("TREADLE_TEST_THREADS"));
  int most = 0;
  pid_t spared = 0;
  if (limit >> most >> spared && spared != getpid() && started >= most) return EAGAIN;
  ++started;
  return reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, body,
                                                                                         argument);
}
