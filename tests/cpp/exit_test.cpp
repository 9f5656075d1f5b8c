// However a program ends, it is silent and keeps its status.
#include "child_process.hpp"
#include "endings.hpp"
#include "support.hpp"

namespace treadle::test {
namespace {

void expect_ending(const Manner& manner, const std::string& model, const std::string& device, int runs) {
  constexpr int at_once = 2;
  in_parallel(at_once, [&](int) {
    for (int run = 0; run < (sanitised ? 1 : runs / at_once); ++run) {
      ASSERT_EQ(run_child({TREADLE_TEST_ENDINGS, manner.name, model, device}), Ending{manner.status});
    }
  });
}

struct Exit : testing::TestWithParam<std::size_t> {};

TEST_P(Exit, WithAFunction) { expect_ending(manners[GetParam()], "function", "cpu", 50); }
TEST_P(Exit, WithAPlan) { expect_ending(manners[GetParam()], Plan("affine max=1").path, "cuda", 50); }
TEST_P(Exit, WithAWorker) { expect_ending(manners[GetParam()], Plan("affine max=1").path, "isolated", 50); }
TEST_P(Exit, WithOnnxRuntime) { expect_ending(manners[GetParam()], write_onnx("affine"), "cpu", 4); }

INSTANTIATE_TEST_SUITE_P(Manners, Exit, testing::Range<std::size_t>(0, manners.size()),
                         [](const auto& test) { return manners[test.param].name; });

TEST(ExitAfterAFault, IsClean) { expect_ending({"after_fault", 0}, Plan("affine max=1").path, "cuda", 50); }

}  // namespace
}  // namespace treadle::test
