// The worker's side and the client's side of `isolated`, where the worker is a Python process.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/loading/sources.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"
#include "worker/client.hpp"
#include "worker/host.hpp"

namespace treadle::python {

namespace {

/// Keeps a treadle._served.ServedFile open for as long as its model is used. Const use is safe from any thread.
struct Served {
  Peer file;
  std::shared_ptr<runtime::Service> model;
};

// Closing takes the GIL, and the last handle may go on a thread that requests depend on.
void let_go(Served* served) {
  if (runtime::ServingScope::is_active()) return runtime::chores().post([served] { let_go(served); });
  const std::unique_ptr<Served> owned(served);
  owned->model.reset();
  try {
    owned->file.call("close");
  } catch (const Error&) {
    return;  // Its modules stay imported, which harms no caller.
  }
}

Model load_file(const Peer& served_file, const worker::Recipe& recipe, const std::filesystem::path& source) {
  return served_file.with([&](nb::handle make) {
    const nb::object made = [&] {
      // Python does not see what the file's own loads read.
      const runtime::SourceWatch watch([&](const std::filesystem::path& file) { served_file.call("note_read", file); });
      return call_python(make, nb::make_tuple(recipe.path, source, recipe.settings));
    }();
    const std::shared_ptr<Served> served(
        new Served{Peer(made), nb::cast<const Held<Model>&>(made.attr("model"))->state()}, let_go);
    for (const nb::handle file : made.attr("files")) runtime::SourceWatch::tell(nb::cast<std::filesystem::path>(file));
    return Model({served, served->model.get()});
  });
}

}  // namespace

void bind_worker(nb::module_& module) {
  worker::set_while_loading([] {
    if (on_main_thread()) check_signals();
  });

  module.def("set_worker_python", [](std::string interpreter, const std::vector<std::string>& search_path) {
    worker::set_command(worker::python_command(std::move(interpreter), search_path));
  });

  module.def("serve_as_worker", [](nb::object served_file) {
    PyOS_BeforeFork();
    os::Supervised supervised = os::supervise();
    PyOS_AfterFork_Child();
    const auto loader = std::make_shared<Peer>(std::move(served_file));
    const WithoutGil released;
    worker::serve(std::move(supervised), std::bind_front(load_file, std::cref(*loader)));
  });
}

}  // namespace treadle::python
