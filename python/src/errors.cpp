#include "errors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <cstring>

#include "gil.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

// Never released, as errors may be raised until the interpreter has gone.
nb::handle classes;

template <class... Extra>
void raise_as(const char* name, const Error& error, Extra... extra) {
  // A thread that is still calling at exit ends in the one way that Python does not report.
  if (runtime::is_exiting() && !on_main_thread()) return PyErr_SetNone(PyExc_SystemExit);
  // A message may quote a file's name or content, in any encoding.
  const auto message =
      nb::steal(PyUnicode_DecodeUTF8(error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  const nb::object type = classes.attr(name);
  PyErr_SetObject(type.ptr(), type(message, extra...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupt&) {
    Interrupt::restore();
  } catch (const InvalidInput& error) {
    raise_as("InvalidInput", error);
  } catch (const Overloaded& error) {
    raise_as("Overloaded", error);
  } catch (const DeadlineExceeded& error) {
    raise_as("DeadlineExceeded", error);
  } catch (const OutOfMemory& error) {
    raise_as("OutOfMemory", error, error.bytes());
  } catch (const DeviceLost& error) {
    raise_as("DeviceLost", error);
  } catch (const Cancelled& error) {
    raise_as("Cancelled", error);
  } catch (const Closed& error) {
    raise_as("Closed", error);
  } catch (const Error& error) {
    raise_as("ModelError", error);
  }
}

}  // namespace

void register_errors() {
  classes = nb::module_::import_("treadle._errors").release();
  nb::register_exception_translator(translate);
}

void throw_from_python(nb::handle exception) {
  const auto [kind, message, bytes] =
      nb::cast<std::tuple<std::string, std::string, std::size_t>>(classes.attr("classify")(exception));
  if (kind == "OutOfMemory") throw OutOfMemory(message, bytes);
  if (kind == "InvalidInput") throw InvalidInput(message);
  throw ModelError(message);
}

}  // namespace treadle::python
