#pragma once

#include <string>

#include "os/shared_library.hpp"
#include "treadle/errors.hpp"

namespace treadle::vision {

/// A function of a codec that the system may lack. Throws InvalidInput, naming the package. Safe from any thread.
template <class Function>
[[nodiscard]] Function* optional_function(const char* library, const char* package, const char* name) {
  try {
    return os::SharedLibrary(library).require<Function>(name);
  } catch (const ModelError& error) {
    throw InvalidInput(std::string("that needs the system's ") + package + " package: " + error.what());
  }
}

}  // namespace treadle::vision
