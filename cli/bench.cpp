#include <fmt/format.h>

#include <algorithm>

#include "bare_engine.hpp"
#include "ceiling.hpp"
#include "core/layout.hpp"
#include "files.hpp"
#include "json.hpp"
#include "loading.hpp"
#include "os/files.hpp"
#include "plot.hpp"
#include "runtime/model_state.hpp"
#include "traffic.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

struct Contender {
  std::string label;
  std::string key;
  /// One for each step.
  std::vector<Measurement> measurements;
};

struct Report {
  std::string model;
  std::string backend;
  std::vector<TensorSpec> request;
  bool guessed = false;
  bool on_card = false;
  bool open = false;
  /// Numbers of callers, or rates of arrival if the loop is open.
  std::vector<double> steps;
  std::vector<Contender> contenders;
  std::optional<Ceiling> ceiling;
};

std::vector<Tensor> request_for(const Model& model, const ModelArguments& source, const LoadOptions& options) {
  if (options.make_example) return options.make_example(model.inputs());
  const Signature& signature = model.state()->facts().signature;
  runtime::Pattern pattern = runtime::guess_patterns(signature, options).front().pattern;
  for (const auto& [name, shape] : parse_shapes(source.shapes))
    pattern[position_of(signature.inputs, name, "input")].shape = shape;
  for (const TensorView& input : pattern) require_sound(input.shape, input.dtype);
  return runtime::invent(signature, pattern, {}, {});
}

void prepare_for(const Model& model, const std::vector<Tensor>& request, bool is_invented) {
  std::vector<Shape> shapes(request.size());
  std::ranges::transform(request, shapes.begin(), &Tensor::shape);
  try {
    model(runtime::views_of(request));
  } catch (const ModelError& error) {
    if (!is_invented) throw;
    throw InvalidInput(
        fmt::format("the model rejects an invented request; give --example or --shapes ({})", error.what()));
  }
  model.warm_up(shapes);
}

// The rate at a guessed size says little of the rate at the real one.
bool has_guessed_size(const Model& model, const ModelArguments& source, const std::vector<Tensor>& request) {
  if (!source.example.empty()) return false;
  const Signature& signature = model.state()->facts().signature;
  const auto given = parse_shapes(source.shapes);
  const auto is_known = [](std::int64_t preferred, std::int64_t used) { return preferred >= 0 || used == 1; };
  for (std::size_t i = 0; i < request.size(); ++i) {
    const Shape& preferred = signature.profiles.front().shapes[i].opt;
    if (!given.contains(signature.inputs[i].name) && !std::ranges::equal(preferred, request[i].shape(), is_known))
      return true;
  }
  return false;
}

std::vector<double> steps_for(const BenchArguments& arguments, bool on_card) {
  if (!arguments.rates.empty()) return arguments.rates;
  if (!arguments.callers.empty()) return {arguments.callers.begin(), arguments.callers.end()};
  return on_card ? std::vector<double>{1, 2, 4, 8, 16, 32, 64, 128} : std::vector<double>{1, 2, 4, 8, 16};
}

// `submit` is empty for a contender that can only block.
std::vector<Measurement> measure_steps(const Report& report, double seconds, std::string_view label,
                                       const std::function<void()>& call, const std::function<Future()>& submit) {
  std::vector<Measurement> measurements;
  for (const double step : report.steps) {
    show_progress(label, measurements.size(), report.steps.size());
    const auto measure = [&](double length) {
      if (!report.open) return closed_loop(call, static_cast<int>(step), length);
      return submit ? open_loop(submit, step, length) : open_loop_in_turn(call, step, length);
    };
    std::ignore = measure(seconds / 5);  // Pools grow, and the scheduler learns the load.
    measurements.push_back(measure(seconds));
  }
  return measurements;
}

Report measure_model(const ModelArguments& source, const BenchArguments& arguments) {
  const LoadOptions options = load_options(source);
  const Model model = load(source.path, options);
  const std::vector<Tensor> request = request_for(model, source, options);
  const std::vector<TensorView> inputs = runtime::views_of(request);
  prepare_for(model, request, source.example.empty());

  Report report{.model = model.state()->name(),
                .backend = model.state()->facts().backend,
                .guessed = has_guessed_size(model, source, request),
                .on_card = model.stats().card_bytes > 0,
                .open = !arguments.rates.empty()};
  report.steps = steps_for(arguments, report.on_card);
  for (std::size_t i = 0; i < request.size(); ++i)
    report.request.push_back({model.inputs()[i].name, request[i].dtype(), request[i].shape()});
  report.contenders.push_back({"Treadle", "treadle",
                               measure_steps(
                                   report, arguments.seconds, "Treadle", [&] { model(inputs); },
                                   [&] { return model.submit(inputs, {.wait = false}); })});
  model.close();

  // A model that was to be isolated must not be loaded in this process.
  const auto state = std::dynamic_pointer_cast<runtime::ModelState>(model.state());
  if (!state) return report;
  const auto engine = report.on_card ? bare_engine_on_card(source.path, options) : bare_engine_on_host(source.path);
  // Treadle also takes requests that it must split or fill up, and the engine alone does not.
  if (state->facts().signature.profile_for(inputs)) {
    report.contenders.push_back(
        {"one lock", "one_lock",
         measure_steps(report, arguments.seconds, "one lock", [&] { engine->call(request); }, {})});
  }
  report.ceiling = find_ceiling(*engine, *state, request, arguments.seconds / 4);
  return report;
}

std::string as_text(const Report& report) {
  std::vector<std::vector<std::string>> rows{{report.open ? "offered/s" : "callers"}};
  for (const double step : report.steps) rows.push_back({rounded(step)});
  for (const Contender& contender : report.contenders) {
    rows[0].insert(rows[0].end(), {"  " + contender.label + "/s", "median ms", "p99 ms"});
    if (report.open) rows[0].emplace_back("dropped");
    for (auto row = rows.begin() + 1; const auto& [rate, median, p99, dropped] : contender.measurements) {
      row->insert(row->end(), {rounded(rate), rounded(median), rounded(p99)});
      if (report.open) row->push_back(rounded(static_cast<double>(dropped)));
      ++row;
    }
  }
  std::string text = fmt::format("{} on {}\n", report.model, report.backend);
  for (const TensorSpec& input : report.request) text += fmt::format("  request   {}\n", to_text(input));
  if (report.guessed)
    text += "  note      the size is a guess, as the model leaves it open; give --shapes or --example\n";
  text += "\n" + as_table(rows) + "\n\n";
  if (!report.ceiling)
    return text + "  ceiling   none for a model that is isolated, or cannot be captured at this shape";

  const Ceiling& ceiling = *report.ceiling;
  const char* lane = report.on_card ? "stream" : "thread";
  const double best = std::ranges::max(report.contenders.front().measurements, {}, &Measurement::rate).rate;
  text += fmt::format("  ceiling   {}/s, with {} request(s) a batch on {} {}(s)", rounded(ceiling.rate),
                      rounded(ceiling.requests), ceiling.streams, lane);
  if (!report.open) text += fmt::format("; Treadle reached {:.0f}%", 100 * best / ceiling.rate);
  text += "\n  overlap  ";
  for (const auto& [streams, rate] : ceiling.unbatched)
    text += fmt::format(" {}/s on {}{}", rounded(rate), streams, streams == 1 ? fmt::format(" {},", lane) : ",");
  return text + " with no batching";
}

Json as_json(const Report& report) {
  Json json{
      {"model", report.model}, {"backend", report.backend}, {"request", Json::array()}, {"guessed", report.guessed}};
  for (const TensorSpec& input : report.request) json["request"].push_back(to_json(input));
  for (const Contender& contender : report.contenders) {
    for (auto step = report.steps.begin(); const auto& [rate, median, p99, dropped] : contender.measurements) {
      json[contender.key].push_back({report.open ? Json{"offered", *step} : Json{"callers", static_cast<int>(*step)},
                                     {"rate", rate},
                                     {"median_ms", median},
                                     {"p99_ms", p99},
                                     {"dropped", dropped}});
      ++step;
    }
  }
  Json& ceiling = json["ceiling"];
  if (!report.ceiling) return json;
  ceiling = {
      {"rate", report.ceiling->rate}, {"requests", report.ceiling->requests}, {"streams", report.ceiling->streams}};
  for (const auto& [streams, rate] : report.ceiling->unbatched)
    ceiling["unbatched"].push_back({{"streams", streams}, {"rate", rate}});
  return json;
}

std::string as_plot(const Report& report) {
  std::vector<Panel> panels{{.title = "requests/s"}, {.title = "p99 latency, ms", .logarithmic = true}};
  if (report.ceiling) panels[0].ceiling = report.ceiling->rate;
  for (const Contender& contender : report.contenders) {
    for (Panel& panel : panels) panel.curves.push_back({contender.label});
    for (const Measurement& measurement : contender.measurements) {
      panels[0].curves.back().values.push_back(measurement.rate);
      panels[1].curves.back().values.push_back(measurement.p99_ms);
    }
  }
  return plot(fmt::format("{} on {}", report.model, report.backend), report.open ? "requests/s offered" : "callers",
              report.steps, panels);
}

}  // namespace

Status bench(const ModelArguments& source, const BenchArguments& arguments, bool json) {
  const bool plotting = !arguments.plot.empty();
  if (plotting && arguments.plot.extension() != ".svg")
    throw InvalidInput(fmt::format("the plot {} must end in .svg", arguments.plot.string()));
  const OutputFile plot_file(arguments.plot, source);
  const Report report = measure_model(source, arguments);
  json ? say_json(as_json(report)) : say(as_text(report));
  if (plotting) os::replace_file(plot_file.target(), {as_plot(report)});
  return Status::done;
}

}  // namespace treadle::cli
