#include "vision/families/family.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "treadle/errors.hpp"

namespace treadle::vision {
namespace {

constexpr std::array known_families{&scrfd_family, &ultra_light_family, &yunet_family,
                                    &yolox_family, &ultralytics_family, &ultralytics_nms_family};

std::string names_of(std::span<const Family* const> families) {
  std::string text;
  for (const Family* family : families) text += fmt::format("{}'{}'", text.empty() ? "" : ", ", family->name);
  return text;
}

bool is_single_or_half(const TensorSpec& spec) { return spec.dtype == DType::float32 || spec.dtype == DType::float16; }

bool takes_a_picture(const Signature& signature) {
  if (signature.inputs.size() != 1) return false;
  const TensorSpec& input = signature.inputs.front();
  return (is_single_or_half(input) || input.dtype == DType::uint8) && input.shape.size() == 4 &&
         (input.shape[1] == 3 || input.shape[3] == 3);
}

bool is_table(const Shape& shape, int values) {
  return (shape.size() == 2 || shape.size() == 3) && shape.back() == values;
}

Field strided_field(const TensorView& table, std::int64_t first, int anchor_stride, int value_stride) {
  return {static_cast<const std::byte*>(table.data) + first * size_of(table.dtype), table.dtype == DType::float16,
          anchor_stride, value_stride};
}

}  // namespace

std::span<const Family* const> all_families() { return known_families; }

std::vector<const Family*> families_of(const Signature& signature, const Notes& notes) {
  if (!takes_a_picture(signature) || !std::ranges::all_of(signature.outputs, is_single_or_half)) return {};
  const Outline outline{size_in(signature.inputs.front().shape), notes};
  std::vector<Shape> outputs(signature.outputs.size());
  std::ranges::transform(signature.outputs, outputs.begin(), &TensorSpec::shape);
  std::vector<const Family*> fitting;
  std::ranges::copy_if(known_families, std::back_inserter(fitting),
                       [&](const Family* family) { return family->fits(outline, outputs); });
  return fitting;
}

const Family& choose_family(const Signature& signature, const Notes& notes, std::string_view name) {
  if (!name.empty() && !std::ranges::contains(known_families, name, &Family::name))
    throw InvalidInput(fmt::format("there is no family '{}'; there are {}", name, names_of(known_families)));
  std::vector<const Family*> fitting = families_of(signature, notes);
  const std::string fitting_names = names_of(fitting);
  std::erase_if(fitting, [&](const Family* family) { return !name.empty() && family->name != name; });
  if (fitting.size() == 1) return *fitting.front();
  if (!fitting.empty())
    throw InvalidInput(fmt::format("its signature fits several families; name one as `family`: {}", fitting_names));
  if (!fitting_names.empty())
    throw InvalidInput(fmt::format("its signature is that of {}, not of '{}'", fitting_names, name));
  const auto listed = [](const std::vector<TensorSpec>& specs) {
    std::vector<std::string> texts(specs.size());
    std::ranges::transform(specs, texts.begin(), [](const TensorSpec& spec) { return to_text(spec); });
    return fmt::to_string(fmt::join(texts, ", "));
  };
  throw ModelError(fmt::format("it is not a detector of a known family ({}): it takes {} and gives {}",
                               names_of(known_families), listed(signature.inputs), listed(signature.outputs)));
}

bool has_channels_last(const Shape& input) { return input[1] != 3; }

pictures::Size size_in(const Shape& input) {
  const std::size_t height = has_channels_last(input) ? 1 : 2;
  const auto side = [&](std::size_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(input[axis], 0, INT32_MAX));
  };
  return {side(height + 1), side(height)};
}

int count_tables(std::span<const Shape> outputs, int values) {
  return static_cast<int>(std::ranges::count_if(outputs, [&](const Shape& shape) { return is_table(shape, values); }));
}

const TensorView& find_table(std::span<const TensorView> outputs, std::int64_t anchors, int values, int nth) {
  for (const TensorView& output : outputs) {
    if (is_table(output.shape, values) && output.size() == anchors * values && nth-- == 0) return output;
  }
  throw ModelError(fmt::format("it lacks an output of {} anchors with {} values each, as its family has at this size",
                               anchors, values));
}

Field field_of(const TensorView& table, int first_value, int first_anchor) {
  const std::int64_t values = table.shape.back();
  return strided_field(table, first_anchor * values + first_value, static_cast<int>(values), 1);
}

Field transposed_field_of(const TensorView& table, int first_value) {
  const std::int64_t anchors = table.shape.back();
  return strided_field(table, first_value * anchors, 1, static_cast<int>(anchors));
}

Level grid_level(pictures::Size input, int stride, int anchors_per_cell) {
  const int columns = (input.width + stride - 1) / stride;
  const int rows = (input.height + stride - 1) / stride;
  return {.anchors = columns * rows * anchors_per_cell,
          .unit_x = static_cast<float>(stride),
          .unit_y = static_cast<float>(stride),
          .columns = columns,
          .anchors_per_cell = anchors_per_cell};
}

int strides_with(std::int64_t cells, pictures::Size input) {
  for (int strides = 1; strides <= 4; ++strides) {
    cells -= grid_level(input, 4 << strides).anchors;
    if (cells == 0 && strides >= 3) return strides;
  }
  return 0;
}

}  // namespace treadle::vision
