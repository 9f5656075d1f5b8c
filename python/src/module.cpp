#include "arrays.hpp"
#include "bindings.hpp"
#include "errors.hpp"
#include "os/environment.hpp"
#include "runtime/lifetime.hpp"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace treadle::python;
  // Models that are open at exit are left to the system on purpose.
  nb::set_leak_warnings(false);
  register_errors();
  import_array_support();
  bind_calls(module);
  bind_loading(module);
  bind_pictures(module);
  bind_tensorrt(module);
  bind_worker(module);
  module.def("has_nvidia_card", treadle::os::has_nvidia_card);
  module.def("set_main_thread", set_main_thread);
  module.def("stop_for_exit", [] { without_gil([] { treadle::runtime::stop_for_exit(false); }); });
}
