// backend/tensorrt/api.hpp over the user's installed Python bindings, by way of treadle._tensorrt.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "backend/tensorrt/api.hpp"
#include "bindings.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

namespace trt = backend::trt;
using Range = std::tuple<Shape, Shape, Shape>;

std::uintptr_t number(void* address) { return reinterpret_cast<std::uintptr_t>(address); }

// Calls a method with bytes that it must not keep, and hands its result to `convert`.
template <class Convert, class... Arguments>
auto call_with_bytes(const Peer& peer, const char* method, std::string_view bytes, const Convert& convert,
                     const Arguments&... arguments) {
  return peer.with([&](nb::handle object) {
    const auto view = nb::steal(
        PyMemoryView_FromMemory(const_cast<char*>(bytes.data()), static_cast<Py_ssize_t>(bytes.size()), PyBUF_READ));
    return convert(call_python(object.attr(method), nb::make_tuple(view, arguments...)));
  });
}

template <class... Arguments>
std::string call_for_bytes(const Peer& peer, const char* method, const Arguments&... arguments) {
  return peer.with([&](nb::handle object) {
    const auto bytes = nb::cast<nb::bytes>(call_python(object.attr(method), nb::make_tuple(arguments...)));
    return std::string(bytes.c_str(), bytes.size());
  });
}

class BoundContext final : public trt::Context {
 public:
  explicit BoundContext(nb::object context) : peer_(std::move(context)) {}

  void attach_profiler() override { peer_.call("attach_profiler"); }
  void set_profile(int profile, void* stream) override { peer_.call("set_profile", profile, number(stream)); }
  void set_input_shape(const std::string& name, const Shape& shape) override {
    peer_.call("set_input_shape", name, shape);
  }
  void set_tensor_address(const std::string& name, void* address) override {
    peer_.call("set_tensor_address", name, number(address));
  }
  void infer_shapes() override { peer_.call("infer_shapes"); }
  Shape tensor_shape(const std::string& name) override { return peer_.call<Shape>("tensor_shape", name); }
  std::size_t max_output_size(const std::string& name) override {
    return peer_.call<std::size_t>("max_output_size", name);
  }
  void set_output_buffer(const std::string& name, void* address, std::size_t bytes) override {
    peer_.call("set_output_buffer", name, number(address), bytes);
  }
  Shape reported_shape(const std::string& name) override { return peer_.call<Shape>("reported_shape", name); }
  std::size_t update_device_memory_size() override { return peer_.call<std::size_t>("update_device_memory_size"); }
  void set_device_memory(void* address, std::size_t bytes) override {
    peer_.call("set_device_memory", number(address), bytes);
  }
  void set_aux_streams(std::vector<void*> streams) override {
    std::vector<std::uintptr_t> numbers(streams.size());
    std::ranges::transform(streams, numbers.begin(), number);
    peer_.call("set_aux_streams", numbers);
  }
  void enqueue(void* stream) override { peer_.call("enqueue", number(stream)); }

 private:
  Peer peer_;
};

class BoundEngine final : public trt::Engine {
 public:
  explicit BoundEngine(nb::object engine) : peer_(std::move(engine)) {}

  std::vector<trt::TensorInfo> tensors() override {
    std::vector<trt::TensorInfo> tensors;
    for (auto& tensor :
         peer_.call<std::vector<std::tuple<std::string, int, Shape, bool, bool, bool, std::string>>>("tensors")) {
      tensors.push_back(std::make_from_tuple<trt::TensorInfo>(std::move(tensor)));
    }
    return tensors;
  }
  int profile_count() override { return peer_.call<int>("profile_count"); }
  ShapeRange profile_shape(const std::string& name, int profile) override {
    return std::make_from_tuple<ShapeRange>(peer_.call<Range>("profile_shape", name, profile));
  }
  ShapeRange profile_values(const std::string& name, int profile, std::size_t /*count*/) override {
    return std::make_from_tuple<ShapeRange>(peer_.call<Range>("profile_values", name, profile));
  }
  int aux_stream_count() override { return peer_.call<int>("aux_stream_count"); }
  std::size_t device_memory_size(int profile) override {
    return peer_.call<std::size_t>("device_memory_size", profile);
  }
  std::unique_ptr<trt::Context> create_context(bool specialised) override {
    return peer_.adopt<BoundContext>("create_context", specialised);
  }
  void load_kernels(std::string_view kernels) override {
    call_with_bytes(peer_, "load_kernels", kernels, [](const nb::object&) {});
  }
  std::string save_kernels() override { return call_for_bytes(peer_, "save_kernels"); }

 private:
  Peer peer_;
};

class BoundLibrary final : public trt::Library {
 public:
  explicit BoundLibrary(nb::object library) : peer_(std::move(library)) {}

  std::string version() override { return peer_.call<std::string>("version"); }
  std::string route() override { return "its Python bindings"; }
  void load_plugin_library(const std::filesystem::path& path) override { peer_.call("load_plugin_library", path); }

  std::unique_ptr<trt::Engine> deserialize(std::string_view plan, bool allow_host_code) override {
    const auto bound = [](nb::object engine) { return std::make_unique<BoundEngine>(std::move(engine)); };
    return call_with_bytes(peer_, "deserialize", plan, bound, allow_host_code);
  }

  std::string build(const std::filesystem::path& onnx, const std::map<std::string, ShapeRange>& ranges,
                    bool half) override {
    std::map<std::string, Range> tuples;
    for (const auto& [name, range] : ranges) tuples[name] = {range.min, range.opt, range.max};
    return call_for_bytes(peer_, "build", onnx, tuples, half);
  }

 private:
  Peer peer_;
};

}  // namespace

void bind_tensorrt(nb::module_& module) {
  module.def("refuse", trt::throw_refusal);

  // `find` gives a treadle._tensorrt.Library, or None to use the C++ SDK.
  module.def("set_tensorrt_finder", [](nb::object find) {
    trt::set_provider([peer = std::make_shared<Peer>(std::move(find))]() -> std::shared_ptr<trt::Library> {
      auto library = peer->with([](nb::handle function) {
        nb::object found = call_python(function, nb::tuple());
        return found.is_none() ? nullptr : std::make_shared<BoundLibrary>(std::move(found));
      });
      if (library) return library;
      try {
        return trt::open_sdk();
      } catch (const ModelError& error) {
        throw ModelError(std::string("TensorRT is not installed (`pip install tensorrt`; as for its C++ SDK, ") +
                         error.what() + ")");
      }
    });
  });
}

}  // namespace treadle::python
