#include "runtime/loading/load.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "backend/onnxruntime/session.hpp"
#include "backend/tensorrt/engine.hpp"
#include "os/environment.hpp"
#include "runtime/card/card.hpp"
#include "runtime/loading/onnx_on_card.hpp"
#include "runtime/loading/sources.hpp"

namespace treadle {
namespace {

using backend::ModelFile;
using runtime::Card;
using runtime::Placement;

std::shared_ptr<backend::trt::Library> tensorrt_for(const std::vector<int>& cards, const LoadOptions& options) {
  // TensorRT first: without it, there is no reason to start CUDA in the user's process.
  std::shared_ptr<backend::trt::Library> library = backend::trt::find_library();
  for (const int card : cards) std::ignore = Card::get(card);
  const device::Handle current = Card::get(cards.front()).device().make_current();
  backend::trt::load_plugins(*library, options.plugins);
  return library;
}

Model load_plan(const std::string& name, const ModelFile& plan, const Placement& placement,
                const LoadOptions& options) {
  std::shared_ptr<backend::trt::Library> library;
  try {
    if (placement.cards.empty()) throw ModelError("the device is 'cpu'");
    library = tensorrt_for(placement.cards, options);
  } catch (const ModelError& error) {
    if (!options.plugins.empty()) throw;
    throw ModelError(fmt::format(
        "a plan runs only on a GPU with TensorRT, and {}; the model's ONNX file would run on the CPU", error.what()));
  }
  const auto loader = [&](device::Budget& budget) { return backend::trt::load_plan(library, plan, options, budget); };
  return runtime::open_on_cards(name, placement.cards, loader, options);
}

Model load_onnx(const std::string& name, ModelFile onnx, const Placement& placement, const LoadOptions& options) {
  const auto on_cpu = [&](const std::string& note) {
    std::string().swap(onnx.bytes);  // ONNX Runtime reads the file for itself.
    // Lanes that were asked for share the cores out. Runs that each spread over all of them hold each other up.
    const int threads = options.lanes > 1 ? std::max(1, os::cores() / options.lanes) : 0;
    return runtime::open_on_host(name, backend::ort::open_session(onnx.path, threads), options, note);
  };
  if (placement.cards.empty()) return on_cpu("");
  std::shared_ptr<backend::trt::Library> library;
  std::string reason;
  try {
    library = tensorrt_for(placement.cards, options);
  } catch (const ModelError& error) {
    if (!placement.automatic) throw;
    if (!os::has_nvidia_card()) return on_cpu("on the CPU, as this machine has no NVIDIA card");
    reason = error.what();
  }
  try {
    if (library) return runtime::open_onnx_on_cards(name, onnx, library, placement.cards, options);
  } catch (const runtime::Unbuildable& error) {
    if (!placement.automatic) throw;
    reason = error.what();
  }
  const std::string note = "on the CPU although there is a GPU: " + reason;
  Model model = on_cpu(note);
  const std::string warning = fmt::format("{} runs {}", name, note);
  options.warn ? options.warn(warning) : fmt::print(stderr, "treadle: {}\n", warning);
  return model;
}

}  // namespace

Model runtime::load_here(const std::filesystem::path& path, const LoadOptions& options) {
  return runtime::guarded_load(path.string(), [&] {
    const Placement placement(options);
    ModelFile file = read_model(path);
    std::ranges::for_each(options.plugins, SourceWatch::tell);
    if (file.format == ModelFile::Format::plan) return load_plan(path.filename(), file, placement, options);
    return load_onnx(path.filename(), std::move(file), placement, options);
  });
}

Model from_function(BatchFunction function, std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs,
                    const LoadOptions& options) {
  return runtime::open_function(
      "function", std::move(function),
      {Signature::of(std::move(inputs), std::move(outputs), options.shapes), "a C++ function"}, options);
}

}  // namespace treadle
