// Settings that any toy takes:
//   min, opt, max   the range of the batch axis, which is fixed if min equals max
//   sync            its runs wait for their stream, so it cannot be captured
//   arena, weights  bytes of activations for each row, and of weights
//   context         bytes of the card that each context takes for itself
//   alias           its first output shares the first input's memory
//   stale           its graphs replay the answer that they were captured with
//   drifts          its specialised kernels answer otherwise, from an input of this many elements
//   wrong           its first output is off by this much
//   plugin, host_code, vectorised, type   what a plan may need or hold that Treadle must explain
#include "toys.hpp"

#include <algorithm>
#include <csignal>
#include <numeric>
#include <sstream>

#include "treadle/errors.hpp"

namespace treadle::standin {
namespace {

using Given = std::span<const TensorView>;
using Made = std::vector<Tensor>;
constexpr DType f32 = DType::float32;

const float* floats(const TensorView& tensor) { return static_cast<const float*>(tensor.data); }

template <class Element>
Tensor tabulate(Shape shape, const Element& element) {
  Tensor tensor(f32, std::move(shape));
  for (std::int64_t i = 0; float& value : tensor.values<float>()) value = static_cast<float>(element(i++));
  return tensor;
}

Made affine(Given in) {
  return {tabulate(in[0].shape, [&](auto i) { return 2 * floats(in[0])[i] + 1; })};
}

Made echo(Given in) { return {Tensor::copy_of(in[0])}; }

// Subtracts the mean over time, so padding changes its answer.
Made centre(Given in) {
  const std::int64_t length = in[0].shape[1];
  return {tabulate(in[0].shape, [&](auto i) {
    const float* row = floats(in[0]) + i / length * length;
    return floats(in[0])[i] - std::accumulate(row, row + length, 0.0F) / static_cast<float>(length);
  })};
}

// Halves time, as a strided convolution does.
Made shorten(Given in) {
  const std::int64_t half = in[0].shape[1] / 2;
  return {tabulate({in[0].shape[0], half}, [&](auto i) {
    const float* pair = floats(in[0]) + i / half * in[0].shape[1] + i % half * 2;
    return pair[0] + pair[1];
  })};
}

// Adds the sum over the batch, so a row depends on its neighbours.
Made mixing(Given in) {
  return {tabulate(in[0].shape, [&](auto i) {
    float sum = floats(in[0])[i];
    for (std::int64_t row = 0; row < in[0].shape[0]; ++row) sum += floats(in[0])[row * 4 + i % 4];
    return sum;
  })};
}

// Adds each row of the batch times zero, so only a NaN or an infinity reaches its neighbours.
Made masked(Given in) {
  const std::int64_t width = in[0].shape[1];
  return {tabulate(in[0].shape, [&](auto i) {
    float sum = floats(in[0])[i];
    for (std::int64_t row = 0; row < in[0].shape[0]; ++row) sum += 0 * floats(in[0])[row * width + i % width];
    return sum;
  })};
}

// Transposes and flattens, so the batch is folded into another axis.
Made folded(Given in) {
  const std::int64_t rows = in[0].shape[0];
  return {tabulate({4 * rows}, [&](auto i) { return floats(in[0])[i % rows * 4 + i / rows]; })};
}

Made nine(Given in) {
  if (in[0].shape != in[1].shape || in[0].shape != in[2].shape) throw ModelError("dimensions must be equal");
  Made made;
  for (int k = 0; k < 9; ++k) made.push_back(tabulate(in[0].shape, [&](auto i) { return floats(in[k % 3])[i] + k; }));
  return made;
}

Made scaled(Given in) {
  return {tabulate(in[0].shape, [&](auto i) { return floats(in[0])[i] * floats(in[1])[0]; })};
}

// The row and column of each element that is not zero.
Made nonzero(Given in) {
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < in[0].size(); ++i) {
    if (floats(in[0])[i] != 0) found.insert(found.end(), {i / 4, i % 4});
  }
  return {Tensor::copy_of(view(found, {std::ssize(found) / 2, 2}))};
}

// Squares a digit, and fails on anything else.
Made lookup(Given in) {
  return {tabulate(in[0].shape, [&](auto i) {
    const std::int64_t id = static_cast<const std::int64_t*>(in[0].data)[i];
    if (id < 0 || id > 9) throw ModelError("an index is out of bounds");
    return id * id;
  })};
}

Made tile(Given in) {
  const std::int64_t width = 4 * std::int64_t{*static_cast<const std::int32_t*>(in[1].data)};
  return {tabulate({in[0].shape[0], width}, [&](auto i) { return floats(in[0])[i / width * 4 + i % 4]; })};
}

Made measure(Given in) { return {affine(in).front(), Tensor::copy_of(view(in[0].shape, {2}))}; }

// The state's first layer sums the inputs, and its second is the last of them.
Made recurrent(Given in) {
  if (in[0].shape[0] != in[1].shape[1]) throw ModelError("dimensions must be equal");
  const float* x = floats(in[0]);
  const float* state = floats(in[1]);
  const std::int64_t layer = in[0].size();
  return {tabulate(in[0].shape, [&](auto i) { return x[i] + state[i] + 2 * state[layer + i]; }),
          tabulate(in[1].shape, [&](auto i) { return i < layer ? state[i] + x[i] : x[i - layer]; })};
}

// In these shapes, the batch axis is `n`, and any other that varies is `t`.
constexpr std::int64_t n = -2;
constexpr std::int64_t t = -1;

void define(Toy& toy, const std::string& kind) {
  const auto is = [&](Made (*run)(Given), std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs) {
    toy.run = run;
    toy.inputs = std::move(inputs);
    toy.outputs = std::move(outputs);
  };
  const TensorSpec x{"x", f32, {n, toy.setting("width", 4)}};
  const TensorSpec y{"y", f32, x.shape};
  const TensorSpec series{"x", f32, {n, t}};
  const TensorSpec y_series{"y", f32, {n, t}};
  const auto dtype = static_cast<DType>(toy.setting("dtype"));

  if (kind == "affine") is(affine, {x}, {y});
  if (kind == "series") is(affine, {series}, {y_series});
  if (kind == "volume") is(affine, {{"x", f32, {n, 2, t, t, t}}}, {{"y", f32, {n, 2, t, t, t}}});
  if (kind == "echo") is(echo, {{"x", dtype, {n, 3}}}, {{"y", dtype, {n, 3}}});
  if (kind == "centre") is(centre, {series}, {y_series});
  if (kind == "shorten") is(shorten, {series}, {y_series});
  if (kind == "mixing") is(mixing, {x}, {y});
  if (kind == "masked") is(masked, {x}, {y});
  if (kind == "folded") is(folded, {x}, {{"y", f32, {t}}});
  if (kind == "scaled") is(scaled, {x, {"scale", f32, {1}}}, {y});
  if (kind == "nine") {
    is(nine, {{"c", f32, x.shape}, {"a", f32, x.shape}, {"b", f32, x.shape}}, {});
    for (const char digit : std::string("472091835")) toy.outputs.push_back({{'o', digit}, f32, x.shape});
  }
  if (kind == "nonzero") {
    is(nonzero, {x}, {{"found", DType::int64, {t, 2}}});
    toy.most_found_bytes = toy.setting("max", 8) * 4 * 2 * sizeof(std::int64_t);
  }
  if (kind == "lookup") is(lookup, {{"ids", DType::int64, {n, 4}}}, {y});
  if (kind == "tile") {
    is(tile, {x, {"times", DType::int32, {1}}}, {y_series});
    toy.shape_tensor = "times";
  }
  if (kind == "measure") {
    is(measure, {series}, {y_series, {"shape", DType::int64, {2}}});
    toy.shape_tensor = "shape";
  }
  if (kind == "recurrent") is(recurrent, {x, {"state", f32, {2, n, 4}}}, {y, {"stateN", f32, {2, n, 4}}});
  if (!toy.run) throw ModelError("there is no toy '" + kind + "'");
  toy.synchronises = kind == "nonzero" || kind == "lookup" || toy.setting("sync") != 0;
}

// Profile k takes lengths from k * longest + 1 to (k + 1) * longest.
std::map<std::string, ShapeRange> profile_of(const Toy& toy, std::int64_t index) {
  const std::int64_t longest = toy.setting("longest", 32);
  const std::int64_t shortest = index * longest + toy.setting("shortest", 1);
  std::map<std::string, ShapeRange> profile;
  for (const TensorSpec& input : toy.inputs) {
    const auto at = [&](std::int64_t rows, std::int64_t length) {
      Shape shape = input.shape;
      std::ranges::replace(shape, n, rows);
      std::ranges::replace(shape, t, length);
      return shape;
    };
    ShapeRange& range = profile[input.name];
    range = {at(toy.setting("min", 1), shortest), at(toy.setting("opt", toy.setting("min", 1)), index * longest + 4),
             at(toy.setting("max", 8), (index + 1) * longest)};
    if (input.name == toy.shape_tensor) range = {{1}, {2}, {4}};
    if (const auto given = toy.settings.find("range." + input.name); given != toy.settings.end()) {
      std::istringstream numbers(given->second);
      for (Shape* shape : {&range.min, &range.opt, &range.max}) {
        for (std::int64_t& extent : *shape) (numbers >> extent).ignore();
      }
    }
  }
  return profile;
}

}  // namespace

Toy::Toy(const std::string& description) {
  std::istringstream words(description);
  std::string kind;
  words >> kind;
  for (std::string word; words >> word;) settings[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  define(*this, kind);
  for (std::int64_t i = 0; i < setting("profiles", 1); ++i) profiles.push_back(profile_of(*this, i));
  const std::int64_t rows = setting("min", 1) == setting("max", 8) ? setting("max", 8) : -1;
  for (auto* specs : {&inputs, &outputs}) {
    for (TensorSpec& spec : *specs) std::ranges::replace(spec.shape, n, rows);
  }
  if (const auto poison = static_cast<float>(setting("dies_at")); poison != 0 || setting("dies") != 0) {
    run = [right = run, poison](Given given) {
      if (poison == 0 || std::count(floats(given[0]), floats(given[0]) + given[0].size(), poison) > 0)
        std::ignore = std::raise(SIGKILL);
      return right(given);
    };
  }
  if (const auto error = static_cast<float>(setting("wrong")); error != 0) {
    run = [right = run, error](Given given) {
      Made made = right(given);
      for (float& value : made.front().values<float>()) value += error;
      return made;
    };
  }
}

std::int64_t Toy::setting(const std::string& name, std::int64_t otherwise) const {
  const auto found = settings.find(name);
  return found == settings.end() ? otherwise : std::stoll(found->second);
}

std::string range_setting(const std::string& input, const ShapeRange& range) {
  std::string text = "range." + input + "=";
  for (const Shape* shape : {&range.min, &range.opt, &range.max}) {
    for (const std::int64_t extent : *shape) text += std::to_string(extent) + ",";
  }
  return text;
}

}  // namespace treadle::standin
