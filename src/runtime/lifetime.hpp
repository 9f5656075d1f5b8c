// How models end: when their last handle goes, when the process exits, and in a forked child.
// Every function is safe from any thread.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "runtime/admission.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

class Service;

/// Marks this thread as one that requests depend on, for a scope. Such a thread must not wait for a model to drain,
/// so a close that it asks for is finished elsewhere.
class ServingScope {
 public:
  explicit ServingScope(bool serving = true) noexcept;
  ServingScope(const ServingScope&) = delete;
  ServingScope& operator=(const ServingScope&) = delete;
  ~ServingScope();

  [[nodiscard]] static bool is_active() noexcept;

 private:
  bool outer_;
};

/// Takes charge of a model, so that it is closed with its last handle and stopped at exit.
[[nodiscard]] std::shared_ptr<Service> manage(std::unique_ptr<Service> model);

/// Has a model that survived a fork stopped at this process's exit too.
void adopt(Service& model);

/// Makes exit wait until the ticket goes, for a load or a release that uses vendors' libraries.
/// Throws Closed once exit has begun.
[[nodiscard]] Admission::Ticket hold_off_exit();

/// Has `stop_for_exit` run before the static destructors of all that is loaded by now. Once is enough for a `library`.
void stop_before_statics_of(const std::string& library);

/// Refuses and drops all waiting work, waits for what is running, and frees nothing: the system does that better.
/// Unless `linger` is false, `linger_if_exiting` then holds other threads.
void stop_for_exit(bool linger);

/// Says that this process is a worker, so that no code of the user's can be disturbed by a capture.
void own_process() noexcept;
[[nodiscard]] bool owns_process() noexcept;

[[nodiscard]] bool is_exiting() noexcept;

/// A thread that is still calling as the process exits would end it with an uncaught exception. Called before throwing,
/// this holds the thread for a few seconds: long enough for the process to go, and no hang if something joins it.
void linger_if_exiting();

/// Runs a call of the public API: lingers before passing on what it throws, and turns bad_alloc into OutOfMemory.
template <class Body>
decltype(auto) quiet_at_exit(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    linger_if_exiting();
    throw OutOfMemory("the host is out of memory", 0);
  } catch (const std::exception&) {
    linger_if_exiting();
    throw;
  }
}

}  // namespace treadle::runtime
