// The picture steps, and loading a detector. treadle/pictures.py and _detector.py check and convert their options.
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

#include "arrays.hpp"
#include "bindings.hpp"
#include "core/layout.hpp"
#include "runtime/card/card.hpp"
#include "treadle/detector.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;
using Sides = std::pair<int, int>;
using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
/// A size, a fit, a padding, and whether to antialias.
using ResizingFields = std::tuple<Sides, int, std::uint8_t, bool>;
/// A mean, a deviation, the channels, whether they come last, and a type.
using FormatFields = std::tuple<std::array<float, 3>, std::array<float, 3>, int, bool, std::string>;

pictures::Size size_from(Sides sides) { return {sides.first, sides.second}; }

pictures::Resizing resizing_from(const ResizingFields& fields) {
  const auto& [sides, fit, pad, antialias] = fields;
  return {size_from(sides), static_cast<pictures::Fit>(fit), pad, antialias};
}

pictures::Format format_from(const FormatFields& fields) {
  const auto& [mean, deviation, channels, channels_last, dtype] = fields;
  return {mean, deviation, static_cast<pictures::Channels>(channels), channels_last, dtype_named(dtype)};
}

/// One step's pictures, and the kind of array that it gives. One thread, with the GIL.
class Step {
 public:
  [[nodiscard]] TensorView picture(nb::handle array, bool bgr = false) {
    const TensorView view = borrowed_.view_of(array, nullptr);
    return bgr ? pictures::swap_red_blue(view) : view;
  }

  template <class Body>
  [[nodiscard]] nb::object run(const Body& body) const {
    return step_result(without_gil(body), borrowed_.maker());
  }

  [[nodiscard]] static nb::object step_result(Tensor result, nb::handle maker = nb::none()) {
    if (!result.place().on_card() || !maker.is_none()) return to_array(std::move(result), maker);
    return nb::cast(CardArray{result.view(), result.owner()});
  }

 private:
  Borrowed borrowed_;
};

template <auto Cut>
nb::object cut_out(nb::handle array, bool bgr, const Floats& values, Sides size, const FormatFields& format) {
  Step step;
  const TensorView picture = step.picture(array, bgr);
  return step.run([&] { return Cut(picture, {values.data(), values.size()}, size_from(size), format_from(format)); });
}

CardArray transposed(const CardArray& array, const nb::args& given) {
  const std::size_t rank = array.view.shape.size();
  std::vector<std::size_t> in_order(rank);
  std::ranges::iota(in_order, 0);
  std::vector axes(in_order.rbegin(), in_order.rend());
  const nb::handle listed = given.size() == 1 && rank > 1 ? given[0] : nb::handle(given);
  if (!given.empty() && (!nb::try_cast(listed, axes) || !std::ranges::is_permutation(axes, in_order)))
    throw InvalidInput("the axes must be the array's own, each once");
  CardArray result = array;
  const Shape strides = result.view.strides = strides_of(array.view);
  for (std::size_t i = 0; i < rank; ++i) {
    result.view.shape[i] = array.view.shape[axes[i]];
    result.view.strides[i] = strides[axes[i]];
  }
  return result;
}

// A copy, which is the consumer's own to write to, and is reused only once its stream has passed its release.
nb::object exported(const CardArray& array, std::optional<std::intptr_t> stream, const nb::kwargs& /*wishes*/) {
  const Place consumer{array.view.place.card, stream > 1 ? reinterpret_cast<void*>(*stream) : nullptr};
  Tensor copy = without_gil([&] {
    runtime::Card& card = runtime::Card::get(consumer.card);
    card.device().drain(array.view.place.stream);
    return card.concatenate(std::span(&array.view, 1), no_axis, consumer);
  });
  return to_array(std::move(copy),
                  nb::cpp_function([](nb::handle tensor, nb::handle) { return tensor.attr("__dlpack__")(); },
                                   "tensor"_a, "real_type"_a.none()));
}

void bind_card_array(nb::module_& module) {
  nb::class_<CardArray>(module, "CardArray",
                        "An array that a picture step left on a card. Steps, detectors and models take it as it is, "
                        "np.asarray copies it to the host, and DLPack to another framework. Safe from any thread.")
      .def_prop_ro("shape", [](const CardArray& self) { return nb::tuple(nb::cast(self.view.shape)); })
      .def_prop_ro(
          "dtype",
          [](const CardArray& self) { return nb::module_::import_("numpy").attr("dtype")(name_of(self.view.dtype)); })
      .def_prop_ro("device", [](const CardArray& self) { return "cuda:" + std::to_string(self.view.place.card); })
      .def("transpose", transposed)
      .def("__len__", [](const CardArray& self) { return self.view.shape.front(); })
      .def("__array__",
           [](const CardArray& self, const nb::args&, const nb::kwargs&) {
             return to_array(without_gil([&] { return pictures::to_host(self.view); }), nb::none());
           })
      .def("__dlpack__", exported, "stream"_a = nb::none(), "wishes"_a)
      .def("__dlpack_device__",
           [](const CardArray& self) { return std::pair{nb::device::cuda::value, self.view.place.card}; })
      .def("__repr__", [](const CardArray& self) {
        return "CardArray(" + std::string(name_of(self.view.dtype)) + " " + to_text(self.view.shape) +
               " on cuda:" + std::to_string(self.view.place.card) + ")";
      });
}

Held<Model> load_detector(const std::filesystem::path& path, nb::handle load, const nb::dict& given) {
  DetectorOptions options;
  const auto read = [&]<class T>(const char* name, T& field) {
    if (!given[name].is_none()) field = nb::cast<T>(given[name]);
  };
  std::optional<Sides> size;
  read("family", options.family);
  read("score", options.score);
  read("overlap", options.overlap);
  read("max_results", options.max_results);
  read("size", size);
  read("names", options.names);
  read("bgr", options.bgr);
  read("antialias", options.antialias);
  read("max_pixels", options.max_pixels);
  if (size) options.size = size_from(*size);
  const LoadOptions loading = load_options(load);
  return Held(without_gil([&] { return Detector(path, options, loading).model(); }));
}

}  // namespace

void bind_pictures(nb::module_& module) {
  bind_card_array(module);
  module.def("load_detector", load_detector);
  module.def("read_picture",
             [](const std::filesystem::path& path) { return Step().run([&] { return pictures::read(path); }); });

  module.def(
      "decode",
      [](nb::handle array, bool bgr, int card, std::optional<std::int64_t> max_pixels) {
        Step step;
        const TensorView picture = step.picture(array, bgr);
        const auto decode = [&] {
          return pictures::decode(picture, card, max_pixels.value_or(pictures::usual_max_pixels));
        };
        // A framework's pixels stay its own only where they stay put.
        return card == picture.place.card ? step.run(decode) : Step::step_result(without_gil(decode));
      },
      "picture"_a, "bgr"_a, "card"_a, "max_pixels"_a.none());

  module.def("to_host", [](nb::handle array) {
    Step step;
    const TensorView tensor = step.picture(array);
    return Step::step_result(without_gil([&] { return pictures::to_host(tensor); }));
  });

  module.def("place", [](nb::handle array, const ResizingFields& resizing) {
    Step step;
    const auto [size, scale_x, scale_y, left, top] =
        pictures::place(pictures::size_of(step.picture(array)), resizing_from(resizing));
    return std::tuple{Sides{size.width, size.height}, std::pair{scale_x, scale_y}, std::pair{left, top}};
  });

  module.def("resize", [](nb::handle array, const ResizingFields& resizing) {
    Step step;
    const TensorView picture = step.picture(array);
    return step.run([&] { return pictures::resize(picture, resizing_from(resizing)); });
  });

  // Without `as_clip`, of one picture and with no axis for the frames.
  module.def(
      "normalise",
      [](const nb::list& arrays, bool bgr, const std::optional<ResizingFields>& fields, const FormatFields& format,
         bool as_clip) {
        Step step;
        std::vector<TensorView> frames;
        for (const nb::handle array : arrays) frames.push_back(step.picture(array, bgr));
        const auto resizing = fields ? std::optional(resizing_from(*fields)) : std::nullopt;
        return step.run([&] {
          return as_clip ? pictures::clip(frames, format_from(format), resizing)
                         : pictures::normalise(frames.at(0), format_from(format), resizing);
        });
      },
      "pictures"_a, "bgr"_a, "resizing"_a.none(), "format"_a, "as_clip"_a);

  module.def("crop", cut_out<pictures::crop>);
  module.def("align", cut_out<pictures::align>);

  module.def("draw",
             [](nb::handle array, bool bgr,
                const std::vector<std::tuple<std::array<float, 4>, nb::bytes, int, std::vector<float>>>& things) {
               Step step;
               const TensorView picture = step.picture(array, bgr);
               std::vector<pictures::Mark> marks;
               marks.reserve(things.size());
               for (const auto& [box, caption, label, keypoints] : things)
                 marks.push_back({box, {caption.c_str(), caption.size()}, label, keypoints});
               return Step::step_result(without_gil([&] { return pictures::draw(picture, marks); }));
             });

  module.def("encode", [](nb::handle array, bool bgr, const std::string& type) {
    Step step;
    const TensorView picture = step.picture(array, bgr);
    const std::string file = without_gil([&] { return pictures::encode(picture, type); });
    return nb::bytes(file.data(), file.size());
  });

  module.def("save", [](nb::handle array, bool bgr, const std::filesystem::path& path) {
    Step step;
    const TensorView picture = step.picture(array, bgr);
    without_gil([&] { pictures::save(picture, path); });
  });
}

}  // namespace treadle::python
