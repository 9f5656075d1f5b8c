// Frees TensorRT's objects in a wrong order, or the right one. Python's bindings hide some of these mistakes.
#include <NvInfer.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <string>

namespace {

struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

/// Members go in reverse, so this order is the right one. One thread.
struct Model {
  Model(const std::string& plan, Logger& logger)
      : runtime(nvinfer1::createInferRuntime(logger)),
        engine(runtime->deserializeCudaEngine(plan.data(), plan.size())),
        context(engine->createExecutionContext()) {}

  std::unique_ptr<nvinfer1::IRuntime> runtime;
  std::unique_ptr<nvinfer1::ICudaEngine> engine;
  std::unique_ptr<nvinfer1::IExecutionContext> context;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cout << "runtime_first engine_first first_logger_freed mended\n";
    return 0;
  }
  const std::string variant = argv[1];
  std::ifstream file(argv[2], std::ios::binary);
  const std::string plan(std::istreambuf_iterator<char>(file), {});

  auto logger = std::make_unique<Logger>();
  Logger another;
  auto first = std::make_unique<Model>(plan, *logger);
  Model second(plan, variant == "first_logger_freed" ? another : *logger);
  std::cout << "loaded" << std::endl;
  if (variant == "runtime_first") second.runtime.reset();
  if (variant == "engine_first") second.engine.reset();
  if (variant == "first_logger_freed") {
    first.reset();
    logger.reset();
    second.context.reset(second.engine->createExecutionContext());
  }
}
