#include "arguments.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "terminal.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

struct Arguments {
  ModelArguments model;
  RunArguments run;
  DetectArguments detect;
  BenchArguments bench;
  BuildArguments build;
  bool json = false;
};

// CLI11 would read a path as a stream does, which stops at a space and drops quotes. An empty one is most likely an
// unset variable, and must not pass for the option's absence.
CLI::Option* add_path(CLI::App& command, const std::string& names, std::filesystem::path& path, const char* help) {
  return command.add_option_function<std::string>(
                    names, [&path](const std::string& text) { path = text; }, help)
      ->check([](const std::string& text) { return text.empty() ? "the path is empty" : ""; })
      ->type_name("PATH");
}

// So that a list does not swallow the positional arguments after it.
CLI::Option* repeatable(CLI::Option* option) { return option->allow_extra_args(false); }

// Written so that "nan" fails too.
CLI::Validator between(double least, double most) {
  return {[=](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            std::ostringstream complaint;
            complaint.precision(9);
            if (!(value >= least && value <= most)) complaint << text << " is not from " << least << " to " << most;
            return complaint.str();
          },
          ""};
}

void add_building_options(CLI::App& command, ModelArguments& model) {
  LoadOptions& options = model.options;
  command.option_defaults()->group("Options");
  repeatable(command.add_option("-d,--device", options.devices, "auto, cpu or cuda:N; or several cards, with commas"))
      ->delimiter(',');
  repeatable(command.add_option("--example", model.example, "A valid request, as .npz or as one .npy for each input"))
      ->type_name("FILE");
  command.option_defaults()->group("Building from ONNX");
  command.add_option("--shapes", model.shapes, "Fixed shapes, such as images:1x3x640x640,mask:1x640");
  command.add_option("--minShapes,--min-shapes", model.min_shapes, "The smallest shapes, spelt alike");
  command.add_option("--optShapes,--opt-shapes", model.opt_shapes, "The shapes to tune for");
  command.add_option("--maxShapes,--max-shapes", model.max_shapes, "The largest shapes");
  command.add_option("--max-batch", options.max_batch, "The most rows in a batch");
  command.add_flag_callback("--fp16", [&] { options.precision = "fp16"; }, "Allow half precision (TensorRT 10)");
  command.add_flag_callback("--no-verify", [&] { options.verify = false; }, "Do not compare with ONNX Runtime");
  add_path(command, "--cache", options.cache, "The folder for plans and compiled kernels");
  command.option_defaults()->group("Options");
}

void add_loading_options(CLI::App& command, ModelArguments& model) {
  LoadOptions& options = model.options;
  add_path(command, "model", model.path, "A TensorRT plan or an ONNX file")->required();
  add_building_options(command, model);
  command.option_defaults()->group("Loading");
  const auto add_plugins = [&](const std::vector<std::string>& paths) {
    options.plugins.assign(paths.begin(), paths.end());
  };
  repeatable(command.add_option_function<std::vector<std::string>>("--plugin", add_plugins, "A plugin library to load"))
      ->type_name("PATH");
  command.add_flag("--allow-host-code", options.allow_host_code,
                   "Run code from the file: a Python file, or a plan's own");
  repeatable(command.add_option("--pad", options.pad, "An input that may be padded, and the value to pad it with"))
      ->type_name("NAME VALUE");
  command.add_option("--memory-limit", options.memory_limit, "The most card memory to take, such as 2GiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->transform(between(0, 1e18))
      ->type_name("SIZE");
  command.add_flag("--isolated", options.isolated, "Run the model in a supervised worker process");
  command.add_option("--lanes", options.lanes, "How many batches may run at once; measured by default");
  command.add_flag_callback("--no-batch", [&] { options.batch = false; }, "Never let requests share a batch");
  command.add_flag_callback("--no-graphs", [&] { options.graphs = false; }, "Capture no CUDA graphs");
  command.option_defaults()->group("Options");
}

void add_run_options(CLI::App& command, Arguments& arguments) {
  add_loading_options(command, arguments.model);
  command.add_option("inputs", arguments.run.inputs, "An .npz, or .npy files in the model's order or as NAME=FILE")
      ->type_name("FILE");
  add_path(command, "-o,--output", arguments.run.output, "An .npz for the outputs, or an .npy if there is one");
  command.footer("Example:\n  treadle run model.engine image.npy -o scores.npy");
}

pictures::Size parse_size(const std::string& text) {
  pictures::Size size;
  std::istringstream stream(text.contains('x') ? text : text + 'x' + text);
  if (char by = 0; !(stream >> size.width >> by >> size.height) || by != 'x' || !stream.eof())
    throw CLI::ValidationError("--size", text + " is not a size, such as 640 or 640x480");
  return size;
}

void add_detect_options(CLI::App& command, Arguments& arguments) {
  DetectArguments& detect = arguments.detect;
  DetectorOptions& options = detect.options;
  add_loading_options(command, arguments.model);
  command.add_option("pictures", detect.pictures, "Pictures, or folders of them")->type_name("PATH")->required();
  CLI::Option* draw = add_path(command, "--draw", detect.draw, "A folder for copies with the detections drawn on them");
  command.add_flag("--overwrite", detect.overwrite, "Let copies replace files in that folder")->needs(draw);
  add_path(command, "--names", detect.names, "A file of the classes' names, one a line");
  command.add_option("--family", options.family, "The kind of detector, where the model could be of several");
  command.add_option("--score", options.score, "The least score to report")->check(between(0, 1));
  command.add_option("--overlap", options.overlap, "The most that two boxes of a class may overlap")
      ->check(between(0, 1));
  command.add_option("--max-results", options.max_results, "Report only the best so many");
  command.add_option("--max-pixels", options.max_pixels, "Refuse larger pictures");
  const auto set_size = [&](const std::string& text) { options.size = parse_size(text); };
  command.add_option_function<std::string>("--size", set_size, "The model's input, where its file leaves that open")
      ->type_name("WxH");
  command.footer(
      "Prints a line of JSON for each picture.\n\nExample:\n  treadle detect faces.onnx photos --draw drawn");
}

void add_bench_options(CLI::App& command, Arguments& arguments) {
  BenchArguments& bench = arguments.bench;
  add_loading_options(command, arguments.model);
  CLI::Option* callers = command.add_option("-c,--callers", bench.callers, "Numbers of threads that call in a loop");
  repeatable(callers)->delimiter(',')->check(between(1, 1024))->type_name("N,N");
  CLI::Option* rates = command.add_option("-r,--rate", bench.rates, "Or requests a second, which arrive at random");
  repeatable(rates)->delimiter(',')->check(between(1, 1e6))->excludes(callers)->type_name("N,N");
  command.add_option("-s,--seconds", bench.seconds, "The length of each measurement; 1 by default")
      ->check(between(0.01, 60));
  add_path(command, "--plot", bench.plot, "An .svg file to draw the results in");
  command.footer(
      "The request is the --example, or else is invented, at the --shapes if given.\n\nExamples:\n"
      "  treadle bench model.engine --plot speed.svg\n  treadle bench model.engine --rate 1000,5000");
}

void add_build_options(CLI::App& command, Arguments& arguments) {
  add_path(command, "model,--onnx", arguments.model.path, "The ONNX file")->required();
  add_path(command, "-o,--output,--saveEngine", arguments.build.output, "The plan; MODEL.engine by default");
  command.add_flag("--keep-metadata", arguments.build.keep_metadata,
                   "Put the file's metadata before the plan, as Ultralytics does");
  add_building_options(command, arguments.model);
  command.footer(
      "Example:\n  treadle build model.onnx --minShapes=x:1x3x224x224 --maxShapes=x:32x3x224x224 -o model.engine");
}

// A path that leads to no file is the caller's mistake, and not the model's.
Status perform(Status (*body)(const Arguments&), const Arguments& arguments) {
  try {
    return body(arguments);
  } catch (const ModelError& error) {
    std::string file = arguments.model.path;
    if (const std::size_t at = file.rfind(".py:"); at != std::string::npos) file.erase(at + 3);  // FILE.py:NAME
    if (std::error_code absent; file.empty() || std::filesystem::is_regular_file(file, absent)) throw;
    throw InvalidInput(error.what());
  }
}

}  // namespace

std::variant<std::function<Status()>, Status> parse_arguments(int argc, char** argv) {
  CLI::App app("Safe, fast inference with TensorRT plans and ONNX files.", "treadle");
  app.set_version_flag("--version", "treadle " TREADLE_VERSION, "Print the version and exit");
  app.get_formatter()->column_width(32);
  app.require_subcommand(0, 1);

  const auto given = std::make_shared<Arguments>();
  std::function<Status()> work;
  const auto add = [&](const char* name, const char* help, Status (*body)(const Arguments&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.add_flag("--json", given->json, "Print the results as JSON");
    return *command.callback([&work, given, body] { work = [given, body] { return perform(body, *given); }; });
  };
  add_loading_options(add("inspect", "Show a model's tensors, and what Treadle decides for it and why",
                          [](const Arguments& all) { return inspect(all.model, all.json); }),
                      given->model);
  add_run_options(add("run", "Run a model on arrays from .npy or .npz files",
                      [](const Arguments& all) { return run(all.model, all.run, all.json); }),
                  *given);
  add_detect_options(add("detect", "Find faces or objects in pictures",
                         [](const Arguments& all) { return detect(all.model, all.detect); }),
                     *given);
  add_bench_options(add("bench", "Measure rate and latency, beside one lock and the engine's ceiling",
                        [](const Arguments& all) { return bench(all.model, all.bench, all.json); }),
                    *given);
  add_build_options(add("build", "Build a TensorRT plan from ONNX, and check its answers",
                        [](const Arguments& all) { return build(all.model, all.build, all.json); }),
                    *given);
  app.add_subcommand("serve", "Serve models over HTTP and gRPC");  // Listed only: the server reads its own arguments.
  add("doctor", "Check the driver, the cards, TensorRT and ONNX Runtime",
      [](const Arguments& all) { return doctor(all.json); });
  app.footer(
      "Run `treadle SUBCOMMAND --help` for its options.\n\nExit status: 0 done, 1 the model or the machine failed, 2 "
      "bad arguments or input,\n3 some pictures failed, 4 out of memory, 5 the card faulted.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return Status::done;
  } catch (const CLI::ParseError& error) {
    const std::string within = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    const bool is_unknown = within.empty() && argv[1][0] != '-';
    complain((is_unknown ? "there is no subcommand '" + std::string(argv[1]) + "'" : error.what()) + "; see `treadle " +
             within + "--help`");
    return Status::bad_input;
  }
  if (work) return work;
  std::cerr << app.help();
  return Status::bad_input;
}

}  // namespace treadle::cli
