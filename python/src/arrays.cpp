#include "arrays.hpp"

#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <optional>

#include "gil.hpp"
#include "treadle/errors.hpp"
#include "treadle/pictures.hpp"

namespace treadle::python {
namespace {

using nb::dlpack::dtype_code;

// Never released, as arrays may be converted until the interpreter has gone.
nb::handle support;
nb::handle numpy_array_type;
nb::handle mapping_type;

// In the order of DType.
constexpr std::array dlpack_codes{
    dtype_code::Float,       dtype_code::Float, dtype_code::Bfloat, dtype_code::Float, dtype_code::Float8_E4M3FN,
    dtype_code::Float8_E5M2, dtype_code::Int,   dtype_code::Int,    dtype_code::Int,   dtype_code::Int,
    dtype_code::UInt,        dtype_code::UInt,  dtype_code::UInt,   dtype_code::UInt,  dtype_code::Bool};

std::optional<DType> find_dtype(dtype_code code, std::size_t bytes) {
  for (std::size_t i = 0; i < dlpack_codes.size(); ++i) {
    if (dlpack_codes[i] == code && size_of(static_cast<DType>(i)) == bytes) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  std::string_view format = buffer.format;
  if (format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  for (const auto& [letters, code] : {std::pair<std::string_view, dtype_code>{"efd", dtype_code::Float},
                                      {"bhilq", dtype_code::Int},
                                      {"BHILQ", dtype_code::UInt},
                                      {"?", dtype_code::Bool}}) {
    if (letters.find(format.front()) != std::string_view::npos) return find_dtype(code, buffer.itemsize);
  }
  return std::nullopt;
}

TensorView view_dlpack(const nb::ndarray<nb::ro>& array, void* stream) {
  const nb::dlpack::dtype type = array.dtype();
  const auto dtype = type.lanes == 1 ? find_dtype(static_cast<dtype_code>(type.code), type.bits / 8) : std::nullopt;
  if (!dtype) throw InvalidInput("the tensor's element type is not one that a model can take");
  TensorView view{.data = array.data(), .dtype = *dtype};
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    view.shape.push_back(array.shape_ptr()[axis]);
    view.strides.push_back(array.stride(axis) * static_cast<std::int64_t>(size_of(*dtype)));
  }
  const int device = array.device_type();
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    view.place = {array.device_id(), stream};
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw InvalidInput("the tensor is neither in host memory nor on an NVIDIA card");
  }
  return view;
}

}  // namespace

void import_array_support() {
  support = nb::module_::import_("treadle._arrays").release();
  numpy_array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  mapping_type = nb::object(nb::module_::import_("collections.abc").attr("Mapping")).release();
}

Borrowed::~Borrowed() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

TensorView Borrowed::view_of(nb::handle array, const TensorSpec* spec) {
  TensorView view;
  if (array.type().is(numpy_array_type) && view_buffer(array, view)) return view;
  if (array.type().is(nb::type<CardArray>())) {
    if (!std::exchange(maker_is_for_card_, true)) maker_ = nb::none();
    kept_.push_back(nb::borrow(array));
    return nb::cast<const CardArray&>(array).view;
  }
  const auto adopted = nb::borrow<nb::tuple>(
      spec != nullptr ? support.attr("adopt")(array, spec->name, name_of(spec->dtype)) : support.attr("adopt")(array));
  const nb::handle source = adopted[0];
  if (!source.type().is(numpy_array_type)) {
    view = view_dlpack(capsules_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(source)),
                       reinterpret_cast<void*>(nb::cast<std::uintptr_t>(adopted[2])));
  } else if (!view_buffer(source, view)) {
    throw InvalidInput("the array's element type is not one that a model can take");
  }
  if (!adopted[1].is_none()) view.dtype = dtype_named(nb::cast<std::string_view>(adopted[1]));
  // Outputs go where the first input on a card is.
  if (!maker_is_for_card_ && !adopted[3].is_none()) maker_ = nb::borrow(adopted[3]);
  maker_is_for_card_ |= view.place.on_card();
  return view;
}

Inputs Borrowed::inputs_of(const nb::tuple& arguments, const std::vector<TensorSpec>& specs) {
  Inputs inputs;
  if (arguments.size() == 1 && !arguments[0].type().is(numpy_array_type) &&
      nb::isinstance(arguments[0], mapping_type)) {
    for (const nb::handle entry : arguments[0].attr("items")()) {
      std::string name = nb::str(entry[0]).c_str();
      const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
      inputs.add(std::move(name), spec != specs.end() ? view_of(entry[1], &*spec) : TensorView{});
    }
    return inputs;
  }
  inputs.tensors.resize(arguments.size());
  // With a wrong count, that is the error to give.
  for (std::size_t i = 0; i < arguments.size() && arguments.size() == specs.size(); ++i)
    inputs.tensors[i] = view_of(arguments[i], &specs[i]);
  return inputs;
}

bool Borrowed::view_buffer(nb::handle array, TensorView& view) {
  Py_buffer& buffer = buffers_.emplace_front();
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    buffers_.pop_front();
    return false;
  }
  const std::optional<DType> dtype = dtype_of_buffer(buffer);
  if (!dtype) return false;
  view = {.data = buffer.buf, .dtype = *dtype, .shape = Shape(buffer.shape, buffer.shape + buffer.ndim)};
  if (PyBuffer_IsContiguous(&buffer, 'C') == 0) view.strides.assign(buffer.strides, buffer.strides + buffer.ndim);
  return true;
}

nb::object to_array(Tensor tensor, nb::handle maker) {
  if (maker.is_none() && tensor.place().on_card()) tensor = without_gil([&] { return pictures::to_host(tensor); });
  struct Owner {
    /// Holds the caller's stream, which the tensor's release needs.
    nb::object maker;
    Tensor tensor;
  };
  auto* owner = new Owner{nb::borrow(maker), std::move(tensor)};
  const nb::capsule keeper(owner, [](void* done) noexcept { delete static_cast<Owner*>(done); });
  const TensorView& view = owner->tensor.view();
  const dtype_code code = dlpack_codes[static_cast<std::size_t>(view.dtype)];
  // NumPy lacks these, and so they travel as unsigned integers.
  const bool is_exotic =
      code == dtype_code::Bfloat || code == dtype_code::Float8_E4M3FN || code == dtype_code::Float8_E5M2;
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(is_exotic ? dtype_code::UInt : code),
                               static_cast<std::uint8_t>(8 * size_of(view.dtype)), 1};
  const auto* shape = reinterpret_cast<const std::size_t*>(view.shape.data());
  const auto real_type = [&] { return is_exotic ? nb::cast(name_of(view.dtype)) : nb::none(); };
  if (maker.is_none()) {
    const nb::object array =
        nb::ndarray<nb::numpy>(owner->tensor.data(), view.shape.size(), shape, keeper, nullptr, type).cast();
    return is_exotic ? support.attr("retype")(array, real_type()) : array;
  }
  const int device = view.place.on_card() ? nb::device::cuda::value : nb::device::cpu::value;
  return maker(nb::ndarray<nb::array_api>(owner->tensor.data(), view.shape.size(), shape, keeper, nullptr, type, device,
                                          std::max(0, view.place.card))
                   .cast(),
               real_type());
}

nb::list to_arrays(std::vector<Tensor> tensors, nb::handle maker) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(to_array(std::move(tensor), maker));
  return arrays;
}

}  // namespace treadle::python
