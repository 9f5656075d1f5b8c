#include <fmt/format.h>

#include "core/layout.hpp"
#include "json.hpp"
#include "loading.hpp"
#include "os/files.hpp"
#include "runtime/loading/onnx_on_card.hpp"

namespace treadle::cli {

Status build(const ModelArguments& source, const BuildArguments& arguments, bool json) {
  const std::filesystem::path output =
      arguments.output.empty() ? std::filesystem::path(source.path).replace_extension(".engine") : arguments.output;
  const OutputFile plan_file(output, source);
  const LoadOptions options = load_options(source);
  const backend::ModelFile plan = runtime::build_plan(source.path, options);
  os::replace_file(plan_file.target(),
                   {arguments.keep_metadata ? backend::metadata_prefix(plan.metadata) : "", plan.bytes});

  const std::string builder = backend::trt::find_library()->version();
  if (json) {
    say_json({{"plan", output}, {"bytes", plan.bytes.size()}, {"built_by", builder}, {"checked", options.verify}});
  } else {
    say(fmt::format("{}: {}, built by {}, and {}", output.string(), size_text(plan.bytes.size()), builder,
                    options.verify ? "its answers agree with ONNX Runtime's" : "not checked"));
  }
  return Status::done;
}

}  // namespace treadle::cli
