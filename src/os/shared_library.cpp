#include "os/shared_library.hpp"

#include <dlfcn.h>

#include "treadle/errors.hpp"

namespace treadle::os {

SharedLibrary::SharedLibrary(const std::string& name)
    : name_(name), handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw ModelError(dlerror());  // NOLINT(concurrency-mt-unsafe): per thread in glibc
}

bool SharedLibrary::is_loaded(const char* name) noexcept { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

void* SharedLibrary::find(const char* symbol) const noexcept { return dlsym(handle_, symbol); }

void* SharedLibrary::require_address(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) throw ModelError(name_ + " has no " + symbol + "; it is too old, or another library");
  return address;
}

}  // namespace treadle::os
