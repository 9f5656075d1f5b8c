// The strict stand-in's calls, for fake_tensorrt.py to shape like NVIDIA's Python package. Importing it installs the
// simulated cards.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <thread>

#include "../../python/src/shape_caster.hpp"
#include "breach.hpp"
#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"

namespace nb = nanobind;
using namespace treadle;
using backend::trt::Context;
using backend::trt::Engine;
using backend::trt::TensorInfo;
using standin::StrictTensorRT;

namespace {

using Range = std::tuple<Shape, Shape, Shape>;

void* pointer(std::uintptr_t number) { return reinterpret_cast<void*>(number); }
Range as_tuple(const ShapeRange& range) { return {range.min, range.opt, range.max}; }
nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void bind_context(nb::module_& module) {
  using Name = const std::string&;
  nb::class_<Context>(module, "Context")
      .def("attach_profiler", &Context::attach_profiler)
      .def("set_profile",
           [](Context& self, int profile, std::uintptr_t stream) { self.set_profile(profile, pointer(stream)); })
      .def("set_input_shape", &Context::set_input_shape)
      .def("set_tensor_address",
           [](Context& self, Name name, std::uintptr_t at) { self.set_tensor_address(name, pointer(at)); })
      .def("infer_shapes", &Context::infer_shapes)
      .def("tensor_shape", &Context::tensor_shape)
      .def("max_output_size", &Context::max_output_size)
      .def("set_output_buffer", [](Context& self, Name name, std::uintptr_t at,
                                   std::size_t bytes) { self.set_output_buffer(name, pointer(at), bytes); })
      .def("reported_shape", &Context::reported_shape)
      .def("update_device_memory_size", &Context::update_device_memory_size)
      .def("set_device_memory",
           [](Context& self, std::uintptr_t at, std::size_t bytes) { self.set_device_memory(pointer(at), bytes); })
      .def("set_aux_streams",
           [](Context& self, const std::vector<std::uintptr_t>& numbers) {
             std::vector<void*> streams;
             for (const std::uintptr_t number : numbers) streams.push_back(pointer(number));
             self.set_aux_streams(streams);
           })
      .def(
          "enqueue", [](Context& self, std::uintptr_t stream) { self.enqueue(pointer(stream)); },
          nb::call_guard<nb::gil_scoped_release>());
}

void bind_engine(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("type", &TensorInfo::type)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("is_input", &TensorInfo::is_input)
      .def_ro("on_host", &TensorInfo::on_host)
      .def_ro("linear", &TensorInfo::linear)
      .def_ro("aliased_input", &TensorInfo::aliased_input);
  nb::class_<Engine>(module, "Engine")
      .def("tensors", &Engine::tensors)
      .def("aux_stream_count", &Engine::aux_stream_count)
      .def("profile_count", &Engine::profile_count)
      .def("profile_shape", [](Engine& self, const std::string& name,
                               int profile) { return as_tuple(self.profile_shape(name, profile)); })
      .def("profile_values", [](Engine& self, const std::string& name,
                                int profile) { return as_tuple(self.profile_values(name, profile, 1)); })
      .def("device_memory_size", &Engine::device_memory_size)
      .def("create_context", &Engine::create_context);
}

// Another framework's tensors on card 0, each a row of floats. It reuses their memory as soon as they are let go.
void bind_foreign_tensors(nb::module_& module) {
  module.def("to_card", [](const std::vector<float>& row) {
    struct Owner {
      ~Owner() { std::fill_n(static_cast<float*>(memory.get()), size, -1.0F); }
      device::Handle memory;
      std::size_t size;
    };
    auto* owner = new Owner{standin::SimulatedCard::get(0).allocate(device::Memory::card, row.size() * sizeof(float)),
                            row.size()};
    const nb::capsule keeper(owner, [](void* done) noexcept { delete static_cast<Owner*>(done); });
    std::ranges::copy(row, static_cast<float*>(owner->memory.get()));
    return nb::ndarray<nb::array_api, float, nb::device::cuda>(owner->memory.get(), {1, row.size()}, keeper);
  });
  module.def("from_card", [](const nb::ndarray<const float, nb::device::cuda, nb::c_contig>& tensor) {
    return std::vector<float>(tensor.data(), tensor.data() + tensor.size());
  });
  module.def("delay_legacy_stream", [] {
    const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); };
    standin::SimulatedCard::get(0).submit({.run = pause, .waits = true}, nullptr);
  });
}

}  // namespace

NB_MODULE(_standin, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  standin::SimulatedCard::install();
  bind_context(module);
  bind_engine(module);
  bind_foreign_tensors(module);
  module.def("play_rtx", [] { StrictTensorRT::get()->rtx = true; });
  module.def("play_hopper", [] { standin::SimulatedCard::get(0).play_hopper(); });
  module.def("require", [](bool kept, const std::string& otherwise) { standin::require(kept, otherwise); });
  module.def("plan_of", [](const std::string& description, int minor) {
    return as_bytes(StrictTensorRT::plan_of(description, minor));
  });
  module.def("deserialize", [](const nb::bytes& plan, bool allow_host_code) {
    return StrictTensorRT::get()->deserialize({plan.c_str(), plan.size()}, allow_host_code);
  });
  module.def("build", [](const std::filesystem::path& onnx, const std::map<std::string, Range>& tuples) {
    std::map<std::string, ShapeRange> ranges;
    for (const auto& [name, range] : tuples) ranges[name] = std::make_from_tuple<ShapeRange>(range);
    return as_bytes(StrictTensorRT::get()->build(onnx, ranges, false));
  });
  module.def("live_objects", [](const std::string& description) {
    const standin::Probe& probe = standin::Probe::of(description);
    return probe.live_engines + probe.live_contexts;
  });
}
