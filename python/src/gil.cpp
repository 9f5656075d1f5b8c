#include "gil.hpp"

#include <atomic>
#include <optional>
#include <thread>

#include "core/time.hpp"
#include "errors.hpp"
#include "os/process.hpp"
#include "os/turnstile.hpp"
#include "runtime/lifetime.hpp"

namespace treadle::python {
namespace {

std::atomic<unsigned long> main_thread{0};
// Only the main thread uses it, and holds the GIL meanwhile.
nb::python_error* pending_interrupt = nullptr;

// A finalising interpreter ends a thread that wants the GIL by unwinding its stack, and that would abort the process
// in the first C++ frame that cannot throw. So such a thread stops here for good, as Python 3.14 has it do.
template <class Body>
[[gnu::noinline]] auto parked_if_ended(const Body& body) {
  struct Guard {
    ~Guard() {
      while (armed) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    volatile bool armed = true;
  } guard;
  const auto result = body();
  guard.armed = false;
  return result;
}

// Waiting for the GIL itself means sleeping, and a wake takes longer than a caller holds it between two calls.
// Null where there are too few cores to spin on.
os::Turnstile* turnstile() { return os::cores() > 4 ? &os::per_process<os::Turnstile>() : nullptr; }

/// Keeps the Python state of one of our threads until the thread ends. Python would free it with each release of the
/// GIL, and a pybind11 module that was imported on that thread, as TensorRT's may be, would go on using it.
struct KeptThreadState {
  KeptThreadState() noexcept { PyGILState_Ensure(); }
  KeptThreadState(const KeptThreadState&) = delete;
  KeptThreadState& operator=(const KeptThreadState&) = delete;
  ~KeptThreadState() {
    if (runtime::is_exiting()) return;
    const PyGILState_STATE state = parked_if_ended(PyGILState_Ensure);
    PyGILState_Release(PyGILState_LOCKED);
    PyGILState_Release(state);
  }
};

[[noreturn]] void throw_interrupt(nb::python_error& error) {
  delete std::exchange(pending_interrupt, new nb::python_error(std::move(error)));
  throw Interrupt();  // NOLINT(bugprone-std-exception-baseclass): see its comment
}

}  // namespace

WithoutGil::WithoutGil() noexcept : state_(PyEval_SaveThread()) {
  if (os::Turnstile* line = turnstile()) line->leave();
}

WithoutGil::~WithoutGil() {
  parked_if_ended([this] {
    const auto take_gil = [this] { PyEval_RestoreThread(state_); };
    os::Turnstile* const line = turnstile();
    line != nullptr ? line->pass(take_gil) : take_gil();
    return true;
  });
}

WithGil::WithGil() noexcept {
  const bool is_new = PyGILState_GetThisThreadState() == nullptr;
  state_ = parked_if_ended(PyGILState_Ensure);
  if (is_new) {
    thread_local const KeptThreadState kept;
  }
}

void Interrupt::restore() {
  const std::unique_ptr<nb::python_error> error(std::exchange(pending_interrupt, nullptr));
  error ? error->restore() : PyErr_SetNone(PyExc_KeyboardInterrupt);
}

void set_main_thread(unsigned long ident) noexcept { main_thread = ident; }

bool on_main_thread() noexcept { return PyThread_get_thread_ident() == main_thread.load(std::memory_order_relaxed); }

void check_signals() {
  const WithGil gil;
  if (PyErr_CheckSignals() == 0) return;
  nb::python_error error;
  throw_interrupt(error);
}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = parked_if_ended([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result != nullptr) return nb::steal(result);
  nb::python_error error;
  throw_as_ours(error);
}

void throw_as_ours(nb::python_error& error) {
  if (on_main_thread() && !error.matches(PyExc_Exception)) throw_interrupt(error);
  throw_from_python(error.value());
}

Peer::~Peer() {
  if (runtime::is_exiting()) return;
  const WithGil gil;
  object_.dec_ref();
}

}  // namespace treadle::python
