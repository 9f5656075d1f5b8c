// Runs two models on 1 to 16 lanes, checks every answer, and shows how much the lanes overlapped.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <map>
#include <random>
#include <treadle/treadle.hpp>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
constexpr int most_lanes = 16;

/// One caller's input, and the answer that the model gives it alone.
struct Sample {
  treadle::Tensor input;
  treadle::Tensor answer;
};

struct Row {
  double rate;
  double busy;
  double overlap;
  double milliseconds;
  int wrong;
};

std::vector<Sample> run_alone(const treadle::Model& model, const treadle::Shape& shape) {
  std::vector<Sample> samples;
  for (int caller = 0; caller < most_lanes; ++caller) {
    const treadle::Tensor input(treadle::DType::float32, shape);
    std::mt19937 random(caller);
    for (float& value : input.values<float>()) value = std::uniform_real_distribution<float>()(random);
    samples.push_back({input, model(input)[0]});
  }
  return samples;
}

bool is_close(float a, float b) { return std::abs(a - b) <= 1e-3F * (1 + std::abs(b)); }

// A thread for each lane calls the one model, with no lock.
Row run_together(const treadle::Model& model, const std::vector<Sample>& samples, int lanes) {
  const treadle::Stats before = model.stats();
  const Clock::time_point start = Clock::now();
  const auto count_wrong = [&](const Sample& own) {
    int wrong = 0;
    do {
      const treadle::Tensor answer = model(own.input)[0];
      if (!std::ranges::equal(answer.values<float>(), own.answer.values<float>(), is_close)) ++wrong;
    } while (Clock::now() - start < std::chrono::milliseconds(200));
    return wrong;
  };
  std::vector<std::future<int>> callers(lanes);
  for (int lane = 0; lane < lanes; ++lane) callers[lane] = std::async(std::launch::async, count_wrong, samples[lane]);
  int wrong = 0;
  for (auto& caller : callers) wrong += caller.get();

  const treadle::Stats after = model.stats();
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const auto requests = static_cast<double>(after.requests - before.requests);
  const double running = after.run_seconds - before.run_seconds;
  const double busy = after.busy_seconds - before.busy_seconds;
  return {requests / seconds, busy / seconds, running / busy, 1e3 * running / requests, wrong};
}

void explain(const Row& one, const Row& most) {
  const double slowdown = most.milliseconds / one.milliseconds;
  const double gain = most.overlap / slowdown;
  std::printf("%.1f runs overlapped, and each took %.1f times as long as alone: %s\n", most.overlap, slowdown,
              gain >= 1.5       ? "one run leaves room, so lanes pay."
              : most.busy > 0.9 ? "one run all but fills the device, so lanes only share it out."
                                : "the device is often idle, so the callers are the limit.");
}

/// Returns the number of wrong answers.
int compare_lanes(const char* path, const std::vector<treadle::Shape>& shapes, treadle::LoadOptions options) {
  std::map<treadle::Shape, std::vector<Sample>> samples;
  std::map<treadle::Shape, std::map<int, Row>> tables;
  for (options.lanes = 1; options.lanes <= most_lanes; options.lanes *= 2) {
    const treadle::Model model = treadle::load(path, options);
    for (const treadle::Shape& shape : shapes) model.warm_up({shape});
    for (const treadle::Shape& shape : shapes) {
      if (options.lanes == 1) samples[shape] = run_alone(model, shape);
      tables[shape][options.lanes] = run_together(model, samples[shape], options.lanes);
    }
  }
  int wrong = 0;
  for (const auto& [shape, rows] : tables) {
    std::printf("\n%s, %ld wide\nlanes  requests/s  busy  overlap  ms a run  wrong\n", path, shape.back());
    for (const auto& [lanes, row] : rows) {
      std::printf("%5d %11.0f %4.0f%% %8.1f %9.3f %6d\n", lanes, row.rate, 100 * row.busy, row.overlap,
                  row.milliseconds, row.wrong);
      wrong += row.wrong;
    }
    explain(rows.at(1), rows.at(most_lanes));
  }
  return wrong;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: two_streams MNIST VOLUME, each a plan or an ONNX file");
  const treadle::Shape small{1, 1, 8, 8, 8};
  const treadle::Shape large{1, 1, 64, 64, 64};
  int wrong = compare_lanes(argv[1], {{1, 1, 28, 28}}, {.batch = false});
  // Unverified, because TensorRT-RTX 1.4 gets 3-D deconvolution wrong on an H100, and `load` would refuse its plan.
  wrong += compare_lanes(argv[2], {large, small},
                         {.shapes = {{"volume", {.min = small, .max = large}}}, .verify = false, .batch = false});
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
