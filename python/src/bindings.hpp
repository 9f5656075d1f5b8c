// The parts of treadle._native, one a file.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "backend/engine.hpp"
#include "gil.hpp"
#include "shape_caster.hpp"
#include "treadle/model.hpp"

namespace treadle::python {

void bind_calls(nanobind::module_& module);
void bind_loading(nanobind::module_& module);
void bind_pictures(nanobind::module_& module);
void bind_tensorrt(nanobind::module_& module);
void bind_worker(nanobind::module_& module);

/// From a treadle._options.Resolved.
[[nodiscard]] LoadOptions load_options(nanobind::handle given);

/// Serves a Python function of arrays, which `maker` makes.
[[nodiscard]] BatchFunction python_function(nanobind::object function, nanobind::object maker);
/// Serves a treadle._torch.CardModule on whichever card it is loaded for.
[[nodiscard]] backend::CardLoader torch_loader(nanobind::object module, backend::Facts facts);

/// Holds a C++ handle whose release may wait for a model to drain, and so must not have the GIL. Needs the GIL.
template <class Handle>
class Held {
 public:
  explicit Held(Handle handle) : handle_(std::make_unique<Handle>(std::move(handle))) {}
  Held(Held&&) noexcept = default;
  Held& operator=(Held&&) = delete;
  ~Held() {
    if (handle_) without_gil([&] { handle_.reset(); });
  }

  Handle& operator*() const noexcept { return *handle_; }
  Handle* operator->() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<Handle> handle_;
};

}  // namespace treadle::python
