#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/numeric.hpp"
#include "core/signature.hpp"
#include "files.hpp"
#include "json.hpp"
#include "loading.hpp"
#include "npy.hpp"
#include "npz.hpp"
#include "os/files.hpp"
#include "runtime/batching.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

// A double would round the widest integers.
Json values_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::int64) return tensor.values<std::int64_t>();
  if (tensor.dtype() == DType::uint64) return tensor.values<std::uint64_t>();
  const std::vector<double> values = to_doubles(tensor);
  return is_floating(tensor.dtype()) ? Json(values) : Json(std::vector<std::int64_t>(values.begin(), values.end()));
}

std::string glimpse_of(const Tensor& tensor) {
  constexpr std::int64_t most_shown = 10;
  const Tensor first({.data = tensor.data(), .dtype = tensor.dtype(), .shape = {std::min(most_shown, tensor.size())}},
                     nullptr);
  const std::string text = is_floating(tensor.dtype()) ? fmt::format("[{:.4g}]", fmt::join(to_doubles(first), ","))
                                                       : values_of(first).dump();
  return tensor.size() > most_shown ? text + " and more" : text;
}

void save_outputs(const std::filesystem::path& path, bool as_archive, const Outputs& outputs) {
  if (as_archive) return write_npz(path, outputs);
  os::replace_file(path, {npy_header(outputs[0]), {static_cast<const char*>(outputs[0].data()), outputs[0].bytes()}});
}

}  // namespace

Status run(const ModelArguments& source, const RunArguments& arguments, bool json) {
  const bool saving = !arguments.output.empty();
  const bool as_archive = arguments.output.extension() == ".npz";
  if (saving && !as_archive && arguments.output.extension() != ".npy")
    throw InvalidInput(fmt::format("the output {} must end in .npy or .npz", arguments.output.string()));
  const SavedRequest request(arguments.inputs);
  const OutputFile output(arguments.output, source, arguments.inputs);

  LoadOptions options = load_options(source);
  // They take seconds to capture, and there is one request. A Python file takes no such option.
  if (!options.isolated || !options.allow_host_code) options.graphs = false;
  const Model model = load(source.path, options);
  if (saving && !as_archive && model.outputs().size() > 1)
    throw InvalidInput(fmt::format("the model has {} outputs; save them in an .npz", model.outputs().size()));
  const Outputs outputs = model(runtime::views_of(request.arranged(model.inputs())));
  if (saving) save_outputs(output.target(), as_archive, outputs);

  Json listed = Json::array();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorSpec spec{outputs.name(i), outputs[i].dtype(), outputs[i].shape()};
    listed.push_back(to_json(spec));
    if (json && !saving) listed.back()["values"] = values_of(outputs[i]);
    if (!json) say(fmt::format("{}  {}", to_text(spec), glimpse_of(outputs[i])));
  }
  if (json) say_json({{"outputs", listed}});
  return Status::done;
}

}  // namespace treadle::cli
