// Padding on request.
#include "support.hpp"

namespace treadle::test {
namespace {

struct Padded : testing::TestWithParam<Backend> {
  static Served serve(const std::string& toy) { return {GetParam(), toy + " max=4", {.pad = {{"x", 0}}, .lanes = 1}}; }
};

TEST_P(Padded, EachOutputIsCutBackToItsCallersLengthEvenWhereTimeIsShortened) {
  for (const char* toy : {"series", "shorten"}) {
    const Served served = serve(toy);
    std::vector<std::vector<Tensor>> requests;
    for (int length = 1; length <= 32; ++length) requests.push_back({ramp({1 + length % 2, length}, 10 * length)});
    requests.push_back({ramp({11, 13})});
    expect_answers_after_queueing(served.model, served, requests);
    EXPECT_TRUE(served.serves({ramp({1, 27})}));
    const Stats stats = served.model.stats();
    if (GetParam() == Backend::plan_with_graphs) {
      EXPECT_EQ(stats.graph_hits, stats.batches) << served.model;
    } else if (GetParam() != Backend::onnx_runtime) {
      EXPECT_LT(stats.batches, 30) << "different lengths share batches\n" << served.model;
    }
  }
}

TEST_P(Padded, AModelThatPaddingChangesIsRefusedAtLoad) {
  EXPECT_TRUE(fails<InvalidInput>([] { serve("centre"); }, {"not harmless", "'y'"}));
}

TEST_P(Padded, AnInputWithNoLengthCannotBePadded) {
  EXPECT_TRUE(fails<InvalidInput>([] { serve("affine"); }, {"cannot pad", "'x'"}));
  EXPECT_TRUE(fails<InvalidInput>([] { serve("lookup"); }, {"no input 'x'"}));
}

INSTANTIATE_TEST_SUITE_P(Backends, Padded,
                         testing::Values(Backend::function, Backend::plan_with_graphs, Backend::plan_without_graphs,
                                         Backend::onnx_runtime),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace treadle::test
