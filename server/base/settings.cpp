#include "base/settings.hpp"

#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/text.hpp"

namespace treadle::server {
namespace {

// Half, as the workers and the kernel's side of the network need the rest.
unsigned usual_threads() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores) / 2, 1, 16) : 1;
}

void add_model_options(CLI::App& group, Settings& settings) {
  group.add_option("--detector", settings.detectors, "A detector's file, served as picture in, boxes out");
  group.add_option("--load-model", settings.only, "Start with only the models so named");
  group.add_option("--device", settings.loading.devices, "auto, cpu or cuda:N; repeat it for several cards");
  group.add_option("--precision", settings.loading.precision, "fp16 lets a plan built from ONNX use half precision")
      ->check(CLI::IsMember({"fp16", "fp32"}));
  group.add_option("--plugin", settings.loading.plugins, "A TensorRT plugin library to load first");
  group.add_flag("--allow-host-code", settings.loading.allow_host_code, "Let plans run the host code that they carry");
  group.add_option("--poll", settings.poll_seconds, "Seconds between looks for new versions; 0 never looks")
      ->check(CLI::NonNegativeNumber);
}

void add_network_options(CLI::App& group, Settings& settings) {
  const CLI::Range port(-1, 65535);
  group.add_option("--host", settings.host, "The address to listen on; 0.0.0.0 is all of them");
  group.add_option("--http-port", settings.http_port, "0 takes a free port, and -1 none")->check(port);
  group.add_option("--grpc-port", settings.grpc_port)->check(port);
  group.add_option("--metrics-port", settings.metrics_port)->check(port);
  group.add_option("--threads", settings.threads, "Threads for the network")->check(CLI::Range(1, 256));
  group.add_option("--server-name", settings.name, "The name in the server's metadata");
}

void add_access_options(CLI::App& group, Settings& settings) {
  group.add_flag("--allow-model-control", settings.allow_model_control, "Let clients load and unload these models");
  group.add_flag("--allow-shared-memory", settings.allow_shared_memory, "Let clients use system shared memory");
  auto* certificate = group.add_option("--tls-cert", settings.tls_certificate, "A PEM chain: all ports then use TLS");
  certificate->needs(group.add_option("--tls-key", settings.tls_key, "Its PEM key")->needs(certificate));
  // Or a shell's unset variable would turn TLS off.
  certificate->check(CLI::ExistingFile);
  const auto read_token = [&](const std::string& path) {
    const std::vector<std::string> lines = lines_of(read_text(path));
    settings.token = lines.empty() ? "" : CLI::detail::trim_copy(lines.front());
    if (settings.token.empty()) throw CLI::ValidationError("--token-file", "its first line is empty");
  };
  group.add_option_function<std::string>("--token-file", read_token, "Require the bearer token in this file");
}

void add_limit_options(CLI::App& group, Settings& settings) {
  const CLI::AsSizeValue size(true);
  group.add_option("--max-body", settings.max_body, "Of one request, before and after inflating")
      ->transform(size)
      ->check(CLI::Range(std::size_t{1}, std::size_t{2} << 30));
  group
      .add_option("--max-buffered", settings.max_buffered,
                  "Of all requests being received, and again of unsent replies")
      ->transform(size);
  group.add_option("--max-connections", settings.max_connections)->check(CLI::PositiveNumber);
  group.add_option("--max-queue", settings.loading.max_queue, "Requests waiting or running, per model; 0 chooses");
  group.add_option("--max-sequences", settings.max_sequences)->check(CLI::PositiveNumber);
  group.add_option("--client-timeout", settings.client_seconds, "Seconds to send a request, or go on taking a reply")
      ->check(CLI::PositiveNumber);
  const auto set_hang_timeout = [&](double seconds) {
    settings.loading.hang_timeout = std::chrono::nanoseconds(std::llround(seconds * 1e9));
  };
  group.add_option_function<double>("--hang-timeout", set_hang_timeout, "Seconds that one request may run")
      ->check(CLI::Range(1e-3, 1e9))
      ->default_str(std::to_string(settings.loading.hang_timeout / std::chrono::seconds(1)));
  group.add_option("--drain-timeout", settings.drain_seconds, "Seconds to finish requests after SIGTERM")
      ->check(CLI::NonNegativeNumber);
}

}  // namespace

Settings read_command_line(int count, char** arguments) {
  Settings settings{.threads = usual_threads()};
  CLI::App app("Serves models over HTTP and gRPC, to Triton's and KServe's clients.", "treadle serve");
  app.option_defaults()->always_capture_default();
  app.add_option("PATH", settings.paths,
                 "A plan or ONNX file, a folder of them, a Triton repository, or FILE.py[:NAME]")
      ->default_str("");
  for (const auto& [title, add] : {std::pair{"Models", &add_model_options},
                                   {"Network", &add_network_options},
                                   {"Access", &add_access_options},
                                   {"Limits", &add_limit_options}}) {
    app.option_defaults()->group(title);
    add(app, settings);
  }
  // An option that may be repeated takes one value each time, and leaves the paths after it alone.
  for (const char* name : {"--detector", "--load-model", "--device", "--plugin"}) {
    app.get_option(name)->allow_extra_args(false)->default_str("");
  }
  try {
    app.parse(count, arguments);
    if (settings.paths.empty() && settings.detectors.empty()) throw CLI::RequiredError("PATH");
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);  // NOLINT(concurrency-mt-unsafe): there is no other thread yet
  }
  settings.max_buffered = std::max(settings.max_buffered, 2 * settings.max_body);
  return settings;
}

}  // namespace treadle::server
