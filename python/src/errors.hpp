// Errors, between C++ and Python. Both functions need the GIL.
#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

/// Has Treadle's C++ errors raised as the classes in treadle._errors.
void register_errors();

/// Throws what a back end's Python code raised as a C++ error that holds no Python object, and so may go to any thread.
[[noreturn]] void throw_from_python(nanobind::handle exception);

}  // namespace treadle::python
