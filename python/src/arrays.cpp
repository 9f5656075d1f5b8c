#include "arrays.hpp"

#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "core/signature.hpp"
#include "gil.hpp"
#include "runtime/card/card.hpp"
#include "treadle/errors.hpp"
#include "treadle/pictures.hpp"

namespace treadle::python {
namespace {

using nb::dlpack::dtype_code;

// Never released, as arrays may be converted until the interpreter has gone.
nb::handle support;
nb::handle numpy_array_type;
nb::handle mapping_type;
nb::handle adopt;
nb::handle make_torch;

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

// The start of NumPy's structures, which its binary interface fixes. Asking for a buffer instead takes ten times as
// long, with the GIL held.
struct NumpyType {
  PyObject head;
  PyTypeObject* scalar;
  char kind;
  char letter;
  char byte_order;
  char flags;
  int number;
};

struct NumpyArray {
  PyObject head;
  const void* data;
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  PyObject* base;
  const NumpyType* type;
  int flags;
};

std::optional<DType> dtype_of_numpy(const NumpyType& type) {
  // By NumPy's numbers for them.
  constexpr std::array usual{DType::boolean, DType::int8,    DType::uint8,  DType::int16,  DType::uint16,
                             DType::int32,   DType::uint32,  DType::int64,  DType::uint64, DType::int64,
                             DType::uint64,  DType::float32, DType::float64};
  constexpr int half = 23;
  static_assert(sizeof(long) == sizeof(std::int64_t) && std::endian::native == std::endian::little);
  if (type.byte_order == '>') return std::nullopt;
  if (type.number == half) return DType::float16;
  return static_cast<std::size_t>(type.number) < usual.size() ? std::optional(usual[type.number]) : std::nullopt;
}

TensorView view_dlpack(const nb::ndarray<nb::ro>& array, void* stream) {
  const nb::dlpack::dtype type = array.dtype();
  const auto dtype = type.lanes == 1 && type.bits % 8 == 0
                         ? find_dtype(static_cast<dtype_code>(type.code), type.bits / 8)
                         : std::nullopt;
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

/// DLPack's managed tensor. PyTorch lets the GIL go to free one, so this, unlike nanobind's, needs no GIL to be freed.
struct Exported {
  nb::dlpack::dltensor described;
  Tensor* tensor;
  void (*deleter)(Exported*);
};

nb::capsule export_for_torch(Tensor tensor, nb::dlpack::dtype type, nb::dlpack::device device) {
  auto kept = std::make_unique<Tensor>(std::move(tensor));
  const Shape& shape = kept->shape();
  const nb::dlpack::dltensor described{kept->data(), device, static_cast<std::int32_t>(shape.size()), type,
                                       const_cast<std::int64_t*>(shape.data())};
  auto* exported = new Exported{described, kept.release(), [](Exported* self) {
                                  delete self->tensor;
                                  delete self;
                                }};
  return nb::steal<nb::capsule>(PyCapsule_New(exported, "dltensor", [](PyObject* capsule) {
    // Whoever takes the tensor renames the capsule.
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* untaken = static_cast<Exported*>(PyCapsule_GetPointer(capsule, "dltensor"));
    untaken->deleter(untaken);
  }));
}

}  // namespace

void import_array_support() {
  support = nb::module_::import_("treadle._arrays").release();
  adopt = nb::object(support.attr("adopt")).release();
  make_torch = nb::object(support.attr("make_torch")).release();
  numpy_array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  mapping_type = nb::object(nb::module_::import_("collections.abc").attr("Mapping")).release();
}

Borrowed::~Borrowed() {
  if (!reclaimed_.on_card()) return;
  try {
    without_gil([&] { runtime::Card::get(reclaimed_.card).device().drain(reclaimed_.stream); });
  } catch (const std::exception&) {
    return;  // There is no such card, or it is lost; so it reads nothing, and the call says so itself.
  }
}

TensorView Borrowed::view_of(nb::handle array, const TensorSpec* spec) {
  TensorView view;
  if (array.type().is(numpy_array_type) && view_numpy(array, view)) return view;
  if (array.type().is(nb::type<CardArray>())) {
    if (!std::exchange(maker_is_for_card_, true)) maker_ = nb::none();
    kept_.push_back(nb::borrow(array));
    return nb::cast<const CardArray&>(array).view;
  }
  const auto adopted =
      nb::borrow<nb::tuple>(spec != nullptr ? adopt(array, spec->name, name_of(spec->dtype)) : adopt(array));
  const nb::handle source = adopted[0];
  if (!source.type().is(numpy_array_type)) {
    view = view_dlpack(capsules_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(source)),
                       reinterpret_cast<void*>(nb::cast<std::uintptr_t>(adopted[2])));
  } else if (!view_numpy(source, view)) {
    throw InvalidInput("the array's element type is not one that a model can take");
  }
  if (!adopted[1].is_none()) view.dtype = dtype_named(nb::cast<std::string_view>(adopted[1]));
  if (adopted[4].is(Py_True)) reclaimed_ = view.place;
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
      std::string name;
      if (!nb::try_cast(entry[0], name))
        throw InvalidInput(fmt::format("inputs are named by text, and not by {}", nb::repr(entry[0]).c_str()));
      const TensorSpec* spec = find_named(specs, name, inputs.tensors.size());
      inputs.add(std::move(name), spec != nullptr ? view_of(entry[1], spec) : TensorView{});
    }
    return inputs;
  }
  // With a wrong count, that is the error to give.
  if (arguments.size() != specs.size()) return std::vector<TensorView>(arguments.size());
  inputs.tensors.reserve(specs.size());
  kept_.reserve(specs.size());
  for (const nb::handle array : arguments) inputs.tensors.push_back(view_of(array, &specs[inputs.tensors.size()]));
  return inputs;
}

bool Borrowed::view_numpy(nb::handle array, TensorView& view) {
  constexpr int is_row_major = 1;
  const auto& fields = *reinterpret_cast<const NumpyArray*>(array.ptr());
  const std::optional<DType> dtype = dtype_of_numpy(*fields.type);
  if (!dtype) return false;
  kept_.push_back(nb::borrow(array));
  view.data = fields.data;
  view.dtype = *dtype;
  std::copy_n(fields.shape, fields.rank, std::back_inserter(view.shape));
  if ((fields.flags & is_row_major) == 0) view.strides = Shape(fields.strides, fields.strides + fields.rank);
  return true;
}

nb::object to_array(Tensor tensor, nb::handle maker) {
  if (maker.is_none() && tensor.place().on_card()) tensor = without_gil([&] { return pictures::to_host(tensor); });
  const DType dtype = tensor.dtype();
  const dtype_code code = dlpack_codes[static_cast<std::size_t>(dtype)];
  // NumPy lacks these, and so they travel as unsigned integers.
  const bool is_exotic =
      code == dtype_code::Bfloat || code == dtype_code::Float8_E4M3FN || code == dtype_code::Float8_E5M2;
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(is_exotic ? dtype_code::UInt : code),
                               static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  const nb::object real_type = is_exotic ? nb::cast(name_of(dtype)) : nb::none();
  const nb::dlpack::device device{tensor.place().on_card() ? nb::device::cuda::value : nb::device::cpu::value,
                                  std::max(0, tensor.place().card)};
  if (maker.is(make_torch)) return maker(export_for_torch(std::move(tensor), type, device), real_type);

  struct Owner {
    /// Holds the caller's stream, which the tensor's release needs.
    nb::object maker;
    Tensor tensor;
  };
  auto* owner = new Owner{nb::borrow(maker), std::move(tensor)};
  const nb::capsule keeper(owner, [](void* done) noexcept { delete static_cast<Owner*>(done); });
  const std::size_t rank = owner->tensor.shape().size();
  const auto* shape = reinterpret_cast<const std::size_t*>(owner->tensor.shape().data());
  if (maker.is_none()) {
    const nb::object array = nb::ndarray<nb::numpy>(owner->tensor.data(), rank, shape, keeper, nullptr, type).cast();
    return is_exotic ? support.attr("retype")(array, real_type) : array;
  }
  return maker(nb::ndarray<nb::array_api>(owner->tensor.data(), rank, shape, keeper, nullptr, type, device.device_type,
                                          device.device_id)
                   .cast(),
               real_type);
}

nb::list to_arrays(std::vector<Tensor> tensors, nb::handle maker) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(to_array(std::move(tensor), maker));
  return arrays;
}

}  // namespace treadle::python
