// Loading files, functions and PyTorch modules.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "backend/onnxruntime/api.hpp"
#include "bindings.hpp"
#include "runtime/loading/open.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;
using Specs = std::vector<std::tuple<std::string, std::string, Shape>>;
using Ranges = std::map<std::string, std::tuple<Shape, Shape, Shape>>;

std::function<void(std::string_view)> listener(nb::object function) {
  return [peer = std::make_shared<Peer>(std::move(function))](std::string_view text) {
    if (on_main_thread()) check_signals();
    peer->with([&](nb::handle listen) { call_python(listen, nb::make_tuple(nb::bytes(text.data(), text.size()))); });
  };
}

}  // namespace

LoadOptions load_options(nb::handle given) {
  LoadOptions options;
  const auto read = [&]<class T>(const char* name, T& field) { field = nb::cast<T>(given.attr(name)); };
  read("devices", options.devices);
  read("pad", options.pad);
  read("memory_limit", options.memory_limit);
  read("max_queue", options.max_queue);
  read("isolated", options.isolated);
  options.hang_timeout = from_seconds(nb::cast<double>(given.attr("hang_timeout")));
  read("precision", options.precision);
  read("verify", options.verify);
  read("cache", options.cache);
  read("plugins", options.plugins);
  read("allow_host_code", options.allow_host_code);
  read("batch", options.batch);
  read("graphs", options.graphs);
  read("lanes", options.lanes);
  read("max_batch", options.max_batch);
  for (auto& [name, range] : nb::cast<Ranges>(given.attr("shapes")))
    options.shapes[name] = std::make_from_tuple<ShapeRange>(range);
  options.progress = listener(given.attr("progress"));
  options.warn = listener(given.attr("warn"));
  // Converted only once the model's inputs are known, so that plain numbers and names work as in a call.
  if (const nb::object example = given.attr("example"); !example.is_none()) {
    options.make_example = [peer = std::make_shared<Peer>(example)](const std::vector<TensorSpec>& specs) {
      return peer->with([&](nb::handle arguments) {
        Borrowed borrowed;
        std::vector<Tensor> tensors;
        for (const TensorView& input : arrange(specs, borrowed.inputs_of(nb::borrow<nb::tuple>(arguments), specs))) {
          tensors.push_back(Tensor::copy_of(input));
        }
        return tensors;
      });
    };
  }
  return options;
}

namespace {

backend::Facts facts_of(const Specs& inputs, const Specs& outputs, std::string backend, const LoadOptions& options) {
  const auto convert = [](const Specs& specs) {
    std::vector<TensorSpec> converted;
    for (const auto& [name, dtype, shape] : specs) converted.push_back({name, dtype_named(dtype), shape});
    return converted;
  };
  return {Signature::of(convert(inputs), convert(outputs), options.shapes), std::move(backend)};
}

}  // namespace

void bind_loading(nb::module_& module) {
  module.def("suggest_onnxruntime", backend::ort::suggest_library);

  module.def("load", [](const std::filesystem::path& path, nb::handle given) {
    const LoadOptions options = load_options(given);
    return Held(without_gil([&] { return load(path, options); }));
  });

  module.def(
      "from_function",
      [](const std::string& name, nb::object function, nb::object maker, const Specs& inputs, const Specs& outputs,
         const std::string& backend, nb::handle given) {
        const LoadOptions options = load_options(given);
        backend::Facts facts = facts_of(inputs, outputs, backend, options);
        // PyTorch's outputs are known only from an example, and may turn out to vary.
        facts.output_shapes_bind = maker.is_none();
        const BatchFunction served = python_function(std::move(function), std::move(maker));
        return Held(without_gil([&] { return runtime::open_function(name, served, facts, options); }));
      },
      "name"_a, "function"_a, "maker"_a.none(), "inputs"_a, "outputs"_a, "backend"_a, "options"_a);

  module.def("from_torch", [](const std::string& name, nb::object served, const Specs& inputs, const Specs& outputs,
                              const std::string& backend, nb::handle given) {
    const LoadOptions options = load_options(given);
    const backend::CardLoader loader = torch_loader(std::move(served), facts_of(inputs, outputs, backend, options));
    return Held(without_gil([&] {
      return runtime::guarded_load(
          name, [&] { return runtime::open_on_cards(name, runtime::Placement(options).cards, loader, options); });
    }));
  });
}

}  // namespace treadle::python
