// Building a plan from ONNX, checking it, and keeping it.
#include "child_process.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"
#include "runtime/loading/plan_ranges.hpp"
#include "runtime/tuning/patterns.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

struct OnnxToPlan : testing::Test {
  void TearDown() override {
    tensorrt.minor = 3;
    tensorrt.builds_wrongly = tensorrt.refuses_to_build = false;
  }

  // The builds that one load takes.
  int builds_to_load() {
    const int before = tensorrt.builds;
    EXPECT_TRUE(serves(load(affine, options), Toy("affine"), {ramp({2, 4})}));
    return tensorrt.builds - before;
  }

  StrictTensorRT& tensorrt = *StrictTensorRT::get();
  const std::filesystem::path affine = write_onnx("affine");
  LoadOptions options{.cache = scratch("cache"), .graphs = false, .lanes = 1, .max_batch = 4};
};

TEST_F(OnnxToPlan, ThePlanKeepsTheFilesOrderAndMetadataAlsoFromTheCache) {
  const std::filesystem::path nine = write_onnx("nine");
  std::string progress;
  options.progress = [&](std::string_view step) { progress += step; };
  options.graphs = true;
  for (int round = 0; round < 2; ++round) {
    const Model model = load(nine, options);
    EXPECT_TRUE(serves(model, Toy("nine"), {ramp({1, 4}, 10), ramp({1, 4}, 20), ramp({1, 4}, 30)}));
    EXPECT_EQ(model.stats().graph_hits, 1);
    EXPECT_EQ(model.metadata(), R"({"author":"tests"})");
  }
  EXPECT_TRUE(mentions(progress, {"building a plan", "comparing"}));
}

TEST_F(OnnxToPlan, TheCacheGoesByContentOptionsAndVersion) {
  EXPECT_EQ(builds_to_load(), 1);
  EXPECT_EQ(builds_to_load(), 0);
  options.precision = "fp16";
  EXPECT_EQ(builds_to_load(), 1);
  options.shapes = {{"x", {.min = {1, 4}, .max = {3, 4}}}};
  EXPECT_EQ(builds_to_load(), 1);
  tensorrt.minor = 4;
  EXPECT_EQ(builds_to_load(), 1);
  write_file(affine, os::read_file(write_onnx("affine id=1")));
  EXPECT_EQ(builds_to_load(), 1);
  EXPECT_EQ(builds_to_load(), 0);
}

TEST_F(OnnxToPlan, ADamagedEntryIsBuiltAgain) {
  builds_to_load();
  for (const auto& entry : std::filesystem::directory_iterator(options.cache))
    resize_file(entry, entry.file_size() - 5);
  EXPECT_EQ(builds_to_load(), 1);
  EXPECT_EQ(builds_to_load(), 0);
}

TEST_F(OnnxToPlan, ASilentlyWrongBuildIsAnErrorAndIsNotKept) {
  tensorrt.builds_wrongly = true;
  EXPECT_TRUE(
      fails<ModelError>([&] { builds_to_load(); }, {"disagrees with ONNX Runtime", "'y'", "2% of", "`verify`"}));
  tensorrt.builds_wrongly = false;
  EXPECT_EQ(builds_to_load(), 1);
}

TEST_F(OnnxToPlan, APlanThatWasNeverCheckedLoadsButDoesNotPassForOneThatWas) {
  tensorrt.builds_wrongly = true;
  options.verify = false;
  EXPECT_TRUE(serves(load(affine, options), Toy("affine wrong=3"), {ramp({1, 4})}));
  options.verify = true;
  EXPECT_TRUE(fails<ModelError>([&] { builds_to_load(); }, {"disagrees"}));
}

TEST_F(OnnxToPlan, ACheckedPlanServesALoadThatAsksForNoCheck) {
  EXPECT_EQ(builds_to_load(), 1);
  options.verify = false;
  EXPECT_EQ(builds_to_load(), 0);
}

TEST_F(OnnxToPlan, ASlipInTheOptionsIsRefusedBeforeAnyBuild) {
  const int before = tensorrt.builds;
  options.pad = {{"z", 0}};
  EXPECT_TRUE(fails<InvalidInput>([&] { builds_to_load(); }, {"no input 'z'"}));
  options.pad.clear();
  options.example = {ramp({1, 5})};
  EXPECT_TRUE(fails<InvalidInput>([&] { builds_to_load(); }, {"the example", "axis 1 is 5"}));
  EXPECT_EQ(tensorrt.builds, before);
}

TEST_F(OnnxToPlan, AnAxisThatIsLeftOutFollowsItsLike) {
  Signature signature = Signature::of({{"ids", DType::int64, {-1, -1}},
                                       {"mask", DType::int64, {-1, -1}},
                                       {"state", DType::float32, {2, -1, 8}},
                                       {"boxes", DType::float32, {-1, 4}}},
                                      {});
  signature.axis_names = {{"batch", "time"}, {"batch", "time"}, {"", "", ""}, {"count", ""}};
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = runtime::plan_ranges(signature, {}); }, {"'ids'", "'mask'"}));
  const LoadOptions asked{.shapes = {{"ids", {.min = {1, 8}, .max = {6, 256}}}}};
  const auto ranges = runtime::plan_ranges(signature, asked);
  const auto ends = [&](const char* name) {
    return std::vector{ranges.at(name).min, ranges.at(name).opt, ranges.at(name).max};
  };
  EXPECT_EQ(ends("ids"), (std::vector<Shape>{{1, 8}, {6, 256}, {6, 256}}));
  EXPECT_EQ(ends("mask"), ends("ids"));
  EXPECT_EQ(ends("state"), (std::vector<Shape>{{2, 1, 8}, {2, 6, 8}, {2, 6, 8}}));
  EXPECT_EQ(ends("boxes"), (std::vector<Shape>{{1, 4}, {16, 4}, {64, 4}}));
  const Signature built = Signature::of(signature.inputs, {}, ranges);
  const runtime::Pattern tried = runtime::guess_patterns(built, asked).front().pattern;
  EXPECT_EQ(tried[0].shape, tried[1].shape);
}

TEST_F(OnnxToPlan, WhatCannotBeBuiltRunsOnTheCpuAndSaysWhyUnlessACardWasNamed) {
  tensorrt.refuses_to_build = true;
  std::string warning;
  options.warn = [&](std::string_view text) { warning = text; };
  const Model model = load(affine, options);
  EXPECT_TRUE(serves(model, Toy("affine"), {ramp({1, 4})}));
  EXPECT_TRUE(mentions(warning, {"on the CPU", "unsupported operator"}));
  EXPECT_TRUE(mentions(model.describe(), {"on the CPU", "unsupported operator"}));
  options.devices = {"cuda"};
  EXPECT_TRUE(fails<ModelError>([&] { builds_to_load(); }, {"unsupported operator"}));
}

TEST_F(OnnxToPlan, ALengthNeedsItsRange) {
  const std::filesystem::path series = write_onnx("series");
  options.devices = {"cuda"};
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = load(series, options); }, {"'x'", "`shapes`"}));
  options.shapes = {{"x", {.min = {1, 2}, .max = {4, 50}}}};
  const Model model = load(series, options);
  EXPECT_TRUE(serves(model, Toy("series"), {ramp({9, 50})}));
  EXPECT_TRUE(fails<InvalidInput>([&] { model(ramp({1, 51})); }, {"2 to 50"}));
}

TEST_F(OnnxToPlan, AStateWhoseBatchAxisIsSecondNeedsNoRange) {
  options.devices = {"cuda"};
  EXPECT_TRUE(serves(load(write_onnx("recurrent"), options), Toy("recurrent"), {ramp({3, 4}), ramp({2, 3, 4})}));
}

TEST_F(OnnxToPlan, CardsOfOneKindShareABuild) {
  options.devices = {"cuda:0", "cuda:1"};
  EXPECT_EQ(builds_to_load(), 1);
}

TEST_F(OnnxToPlan, SeveralProcessesMayBuildAtOnce) {
  const std::filesystem::path shared = os::environment("TREADLE_CACHE");
  std::filesystem::remove_all(shared);
  in_parallel(3, [&](int) { EXPECT_EQ(run_child({TREADLE_TEST_ENDINGS, "return", affine, "cuda"}), Ending{}); });
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(shared)), 1);
  options.cache = shared;
  options.max_batch = 2;
  EXPECT_EQ(builds_to_load(), 0);
}

}  // namespace
}  // namespace treadle::test
