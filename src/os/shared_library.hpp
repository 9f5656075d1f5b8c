#pragma once

#include <string>

namespace treadle::os {

/// A library opened at run time and never closed, as vendors' libraries do not survive that. Safe from any thread.
class SharedLibrary {
 public:
  /// Throws ModelError with the loader's reason.
  explicit SharedLibrary(const std::string& name);

  /// Whether anything in this process has loaded it.
  [[nodiscard]] static bool is_loaded(const char* name) noexcept;

  /// Null where the library has no such symbol.
  [[nodiscard]] void* find(const char* symbol) const noexcept;

  /// Throws ModelError where the library has no such symbol.
  template <class Function>
  [[nodiscard]] Function* require(const char* symbol) const {
    return reinterpret_cast<Function*>(require_address(symbol));
  }

 private:
  [[nodiscard]] void* require_address(const char* symbol) const;

  std::string name_;
  void* handle_;
};

}  // namespace treadle::os
