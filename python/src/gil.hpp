// The GIL, and calls from C++ into Python. No lock of Treadle's is held while the GIL is taken, and the GIL is not held
// while Treadle waits.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

namespace treadle::python {

namespace nb = nanobind;

/// Lets the GIL go for a scope, on one thread.
class WithoutGil {
 public:
  WithoutGil() noexcept;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// Holds the GIL for a scope, on one thread, which may be any.
class WithGil {
 public:
  WithGil() noexcept;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

template <class Body>
decltype(auto) without_gil(const Body& body) {
  const WithoutGil released;
  return body();
}

/// A KeyboardInterrupt or the like, on its way through C++ to the main thread's caller. It is no std::exception, so
/// that nothing takes it for a model's failure.
struct Interrupt {
  /// Raises it in Python again. Needs the GIL.
  static void restore();
};

/// Names the thread that handles signals, by its `threading` ident.
void set_main_thread(unsigned long ident) noexcept;
[[nodiscard]] bool on_main_thread() noexcept;
/// For `CallOptions::while_waiting`: runs signal handlers, and throws Interrupt if one raises.
void check_signals();

/// Needs the GIL. Throws what Python raises as one of Treadle's errors, or as Interrupt.
nb::object call_python(nb::handle function, const nb::tuple& arguments);
[[noreturn]] void throw_as_ours(nb::python_error& error);

/// A Python object that C++ owns. Safe from any thread: it takes the GIL to be used or dropped.
class Peer {
 public:
  explicit Peer(nb::object object) noexcept : object_(object.release()) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  /// Runs `body` on the object with the GIL held.
  template <class Body>
  decltype(auto) with(const Body& body) const {
    const WithGil gil;
    try {
      return body(object_);
    } catch (nb::python_error& error) {
      throw_as_ours(error);
    }
  }

  /// Calls a method, and converts its result with the GIL still held.
  template <class Result = void, class... Arguments>
  Result call(const char* method, const Arguments&... arguments) const {
    return with([&](nb::handle object) {
      [[maybe_unused]] const nb::object result = call_python(object.attr(method), nb::make_tuple(arguments...));
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    });
  }

  /// Calls a method, and gives the object that it returns to a new `Owner`.
  template <class Owner, class... Arguments>
  std::unique_ptr<Owner> adopt(const char* method, const Arguments&... arguments) const {
    return with([&](nb::handle object) {
      return std::make_unique<Owner>(call_python(object.attr(method), nb::make_tuple(arguments...)));
    });
  }

 private:
  nb::handle object_;
};

}  // namespace treadle::python
