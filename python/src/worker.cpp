// The worker's side and the client's side of `isolated`, where the worker is a Python process.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "worker/client.hpp"
#include "worker/host.hpp"

namespace treadle::python {

void bind_worker(nb::module_& module) {
  worker::set_while_loading([] {
    if (on_main_thread()) check_signals();
  });

  module.def("set_worker_python", [](std::string interpreter, const std::vector<std::string>& search_path) {
    worker::set_command(worker::python_command(std::move(interpreter), search_path));
  });

  module.def("serve_as_worker", [](nb::object load_file) {
    PyOS_BeforeFork();
    os::Supervised supervised = os::supervise();
    PyOS_AfterFork_Child();
    const auto loader = std::make_shared<Peer>(std::move(load_file));
    const WithoutGil released;
    worker::serve(std::move(supervised), [loader](const std::filesystem::path& file, const std::string& name) {
      return loader->with([&](nb::handle load) {
        return *nb::cast<const Held<Model>&>(call_python(load, nb::make_tuple(file, name)));
      });
    });
  });
}

}  // namespace treadle::python
