// Files as people have them.
#include "backend/model_file.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

std::string after_json(const std::string& json, const std::string& plan) {
  return std::string{static_cast<char>(json.size()), 0, 0, 0} + json + plan;
}

AssertionResult does_not_load(const std::string& name, const std::string& bytes,
                              std::initializer_list<std::string_view> phrases) {
  const std::filesystem::path path = write_file(scratch(name), bytes);
  const auto attempt = [&] { std::ignore = load(path); };
  const AssertionResult names_file = fails<ModelError>(attempt, {path.string()});
  return names_file ? fails<ModelError>(attempt, phrases) : names_file;
}

TEST(ModelFile, UltralyticsMetadataIsStrippedAndKept) {
  const std::string json = R"({"task": "detect"})";
  const Model model =
      load(write_file(scratch("yolo.engine"), after_json(json, StrictTensorRT::plan_of("affine max=1"))), {.lanes = 1});
  EXPECT_EQ(model.metadata(), json);
  EXPECT_TRUE(serves(model, Toy("affine"), {ramp({1, 4})}));
}

TEST(ModelFile, ALengthInDigitsIsStripped) {
  const std::string plan = StrictTensorRT::plan_of("affine");
  for (const char* gap : {"", "\n", " "}) {
    EXPECT_EQ(backend::ModelFile::parse("m.bin", std::to_string(plan.size()) + gap + plan).bytes, plan);
  }
  EXPECT_TRUE(does_not_load("m.bin", "9999" + plan, {"cut off", "9999"}));
}

TEST(ModelFile, ContentDecidesTheFormatAndNotTheName) {
  using Format = backend::ModelFile::Format;
  EXPECT_EQ(backend::ModelFile::parse("m.onnx", StrictTensorRT::plan_of("affine")).format, Format::plan);
  EXPECT_EQ(backend::ModelFile::parse("m.engine", "\x08\x09").format, Format::onnx);
}

TEST(ModelFile, AFileThatIsNoModelIsToldForWhatItIs) {
  EXPECT_TRUE(does_not_load("m.onnx", "", {"empty"}));
  EXPECT_TRUE(does_not_load("m.onnx", "version https://git-lfs.github.com/spec/v1", {"git lfs pull"}));
  EXPECT_TRUE(does_not_load("m.pt", "PK\x03\x04....", {"from_torch"}));
  EXPECT_TRUE(does_not_load("m.engine", "<!DOCTYPE html>", {"web page"}));
  EXPECT_TRUE(does_not_load("m.txt", "hello", {"neither"}));
  EXPECT_TRUE(does_not_load("m.engine", "hello", {"does not look like a plan"}));
  EXPECT_TRUE(does_not_load("m.onnx", "\x08\x09hello", {"damaged"}));
  EXPECT_TRUE(fails<ModelError>([] { std::ignore = load(scratch("absent.onnx")); }, {"absent.onnx", "No such file"}));
}

TEST(ModelFile, APlanOfAnotherVersionNamesBothVersionsAndTheRemedy) {
  EXPECT_TRUE(does_not_load("m.engine", StrictTensorRT::plan_of("affine", 1), {"10.1.0", "10.3.0", "build it again"}));
}

TEST(ModelFile, APlanCutOffAnywhereIsAModelError) {
  const std::string whole = after_json("{}", StrictTensorRT::plan_of("affine"));
  EXPECT_TRUE(does_not_load("m.engine", whole.substr(0, whole.size() - 1), {"cut off", "copy it again"}));
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_TRUE(does_not_load("m.engine", whole.substr(0, length), {})) << length;
  }
}

TEST(ModelFile, HostCodeInAPlanRunsOnlyIfAllowed) {
  const Plan plan("affine max=1 host_code=1");
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = plan.load(); }, {"allow_host_code"}));
  EXPECT_TRUE(serves(plan.load({.allow_host_code = true}), plan.toy, {ramp({1, 4})}));
}

TEST(ModelFile, APluginIsAskedForAndThenLoadedOnce) {
  const Plan plan("affine max=1 plugin=1");
  StrictTensorRT::get()->plugin_libraries = 0;
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = plan.load(); }, {"`plugins`"}));
  EXPECT_TRUE(fails<ModelError>([&] { std::ignore = plan.load({.plugins = {"libabsent.so"}}); }, {"libabsent.so"}));
  const std::filesystem::path plugin = scratch("plugin.so");
  std::filesystem::copy(TREADLE_TEST_PLUGIN, plugin);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(serves(plan.load({.plugins = {plugin}}), plan.toy, {ramp({1, 4})}));
}

TEST(ModelFile, TensorsThatCannotBeServedAreExplained) {
  EXPECT_TRUE(does_not_load("m.engine", StrictTensorRT::plan_of("affine vectorised=1"), {"'x'", "linear"}));
  EXPECT_TRUE(does_not_load("m.engine", StrictTensorRT::plan_of("affine type=9"), {"'x'", "4-bit"}));
}

TEST(ModelFile, APlanOnTheCpuPointsToItsOnnxFile) {
  EXPECT_TRUE(fails<ModelError>([] { std::ignore = Plan("affine").load({.devices = {"cpu"}}); }, {"GPU", "ONNX"}));
}

TEST(ModelFile, AFingerprintCoversExternalWeights) {
  const std::filesystem::path weights = write_file(scratch("weights"), "one");
  const std::string name = weights.filename();
  const auto file = backend::ModelFile::parse(
      scratch("m.onnx"), "\x08\x09\x0a\x08location\x12" + std::string(1, static_cast<char>(name.size())) + name);
  const std::string before = file.fingerprint();
  write_file(weights, "two");
  EXPECT_NE(file.fingerprint(), before);
}

}  // namespace
}  // namespace treadle::test
