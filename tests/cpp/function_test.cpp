// Serving a user's own function, and what its trial makes of it.
#include "support.hpp"

namespace treadle::test {
namespace {

const std::vector<TensorSpec> rows_in{{"x", DType::float32, {-1, 4}}};
const std::vector<TensorSpec> rows_out{{"y", DType::float32, {-1, 4}}};

TEST(Function, IsCalledByOneThreadAtATime) {
  const Toy toy("affine");
  std::atomic<int> inside{0};
  const auto function = [&](std::span<const TensorView> inputs) {
    EXPECT_EQ(++inside, 1);
    std::this_thread::yield();
    --inside;
    return toy.run(inputs);
  };
  const Model model = from_function(function, rows_in, rows_out);
  in_parallel(8, [&](int thread) {
    for (int call = 0; call < 50; ++call) EXPECT_TRUE(serves(model, toy, {ramp({1, 4}, thread)}));
  });
}

TEST(Function, WhatItReturnsIsCheckedAgainstWhatWasDeclared) {
  const auto returning = [](std::vector<Tensor> outputs) {
    return [outputs] { from_function([=](auto) { return outputs; }, rows_in, rows_out)(ramp({1, 4})); };
  };
  EXPECT_TRUE(fails<ModelError>(returning({}), {"0 outputs"}));
  EXPECT_TRUE(fails<ModelError>(returning({ramp({1, 5})}), {"[1, 5]", "'y'"}));
  EXPECT_TRUE(fails<ModelError>(returning({Tensor(DType::int32, {1, 4})}), {"int32", "'y'"}));
}

TEST(Function, ATensorThatItFillsAgainDoesNotChangeEarlierResults) {
  const Tensor kept = ramp({1, 4});
  const auto function = [&](std::span<const TensorView> inputs) {
    std::memcpy(kept.data(), inputs[0].data, kept.bytes());
    return std::vector{kept};
  };
  const Model model = from_function(function, rows_in, rows_out, {.batch = false});
  const Outputs first = model(ramp({1, 4}, 10));
  model(ramp({1, 4}, 20));
  EXPECT_TRUE(same(first[0], ramp({1, 4}, 10)));
}

TEST(Function, AnOutputThatCannotTellRowsApartProvesNothing) {
  const auto constant = [](std::span<const TensorView> inputs) {
    Tensor zeros(DType::float32, inputs[0].shape);
    std::ranges::fill(zeros.values<float>(), 0.0F);
    return std::vector{zeros};
  };
  EXPECT_TRUE(mentions(from_function(constant, rows_in, rows_out).describe(), {"not yet", "the same for every row"}));
}

TEST(Function, AModelThatRejectsInventedValuesIsTriedOnRealRequests) {
  const Toy toy("affine");
  const auto function = [&](std::span<const TensorView> inputs) {
    if (*static_cast<const std::int64_t*>(inputs[1].data) != 16000) throw std::runtime_error("unsupported rate");
    return toy.run(inputs);
  };
  const Model model = from_function(function, {rows_in[0], {"rate", DType::int64, {}}}, rows_out);
  EXPECT_TRUE(mentions(model.describe(), {"not yet", "unsupported rate"}));
  const std::vector<std::int64_t> rate{16000};
  EXPECT_TRUE(serves(model, toy, {ramp({1, 4}), view(rate, {})}));
  EXPECT_TRUE(eventually([&] { return mentions(model.describe(), {"batching  up to"}) ? true : false; })) << model;
}

TEST(Function, BadOptionsAreRefusedByName) {
  const auto loading = [](const LoadOptions& options) {
    return [options] { std::ignore = from_function(Toy("affine").run, rows_in, rows_out, options); };
  };
  EXPECT_TRUE(fails<InvalidInput>(loading({.devices = {"gpu"}}), {"'gpu'", "cuda:N"}));
  EXPECT_TRUE(fails<InvalidInput>(loading({.devices = {"cuda:0"}}), {"CPU"}));
  EXPECT_TRUE(fails<InvalidInput>(loading({.example = {ramp({1, 5})}}), {"example", "axis 1"}));
  EXPECT_TRUE(fails<InvalidInput>(loading({.precision = "int8"}), {"precision"}));
  EXPECT_TRUE(fails<InvalidInput>(loading({.lanes = -1}), {"lanes"}));
  EXPECT_TRUE(fails<InvalidInput>(loading({.max_batch = -1}), {"max_batch"}));
}

}  // namespace
}  // namespace treadle::test
