// Python's arrays as Treadle's tensors, and back. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "treadle/io.hpp"

namespace treadle::python {

namespace nb = nanobind;

void import_array_support();

/// What a picture step leaves on a card for a caller with no framework. A model that is given one answers in NumPy.
/// Constant once made.
struct CardArray {
  TensorView view;
  std::shared_ptr<void> owner;
};

/// Views of Python's arrays, valid while this lives. One thread.
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed();

  /// `spec`, if any, gives the type that plain numbers and lists are converted to.
  [[nodiscard]] TensorView view_of(nb::handle array, const TensorSpec* spec);
  /// A call's arguments: arrays in the order of `specs`, or one mapping from names.
  [[nodiscard]] Inputs inputs_of(const nb::tuple& arguments, const std::vector<TensorSpec>& specs);

  /// What makes arrays of the kind that was borrowed; None for NumPy.
  [[nodiscard]] const nb::object& maker() const noexcept { return maker_; }

 private:
  [[nodiscard]] bool view_numpy(nb::handle array, TensorView& view);

  std::vector<nb::ndarray<nb::ro>> capsules_;
  std::vector<nb::object> kept_;
  nb::object maker_ = nb::none();
  bool maker_is_for_card_ = false;
  /// Where our reads of a tensor must have ended before it is let go.
  Place reclaimed_;
};

/// An array that shares the tensor's memory and keeps it alive. With no `maker`, a tensor on a card is copied back.
[[nodiscard]] nb::object to_array(Tensor tensor, nb::handle maker);
[[nodiscard]] nb::list to_arrays(std::vector<Tensor> tensors, nb::handle maker);

}  // namespace treadle::python
