// Back ends whose models are Python code.
#include <nanobind/stl/string.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "treadle/errors.hpp"

namespace treadle::python {
namespace {

class TorchContext final : public backend::Context {
 public:
  TorchContext(const Peer& lane, const Signature& signature, device::Budget& budget,
               std::vector<device::Handle>& charges)
      : lane_(lane), signature_(signature), budget_(budget), charges_(charges) {}

  std::vector<TensorView> enqueue(std::span<const TensorView> inputs, void* stream, bool capturing) override {
    std::vector<TensorView> outputs;
    const std::size_t pool_growth = lane_.with([&](nb::handle lane) {
      std::vector<Tensor> lent;
      for (const TensorView& input : inputs) lent.emplace_back(input, nullptr);
      const auto arguments = nb::make_tuple(to_arrays(std::move(lent), lane.attr("maker")),
                                            reinterpret_cast<std::uintptr_t>(stream), capturing);
      const nb::object result = call_python(lane.attr("enqueue"), arguments);
      Borrowed borrowed;
      for (const nb::handle tensor : result[0]) outputs.push_back(borrowed.view_of(tensor, nullptr));
      return nb::cast<std::size_t>(result[1]);
    });
    if (pool_growth > 0) charges_.push_back(budget_.charge(pool_growth));
    if (!std::ranges::equal(outputs, signature_.outputs, {}, &TensorView::dtype, &TensorSpec::dtype)) {
      throw ModelError("the module's outputs differ in number or type from those that it gave for the example");
    }
    for (TensorView& output : outputs) output.strides.clear();
    return outputs;
  }

 private:
  const Peer& lane_;
  const Signature& signature_;
  device::Budget& budget_;
  std::vector<device::Handle>& charges_;
};

class TorchExecutor final : public backend::Executor {
 public:
  TorchExecutor(std::unique_ptr<Peer> lane, const Signature& signature, device::Budget& budget)
      : lane_(std::move(lane)), signature_(signature), budget_(budget) {}

  std::unique_ptr<backend::Context> make_context(backend::Purpose /*purpose*/) override {
    return std::make_unique<TorchContext>(*lane_, signature_, budget_, charges_);
  }

 private:
  std::unique_ptr<Peer> lane_;
  const Signature& signature_;
  device::Budget& budget_;
  /// For the lane's memory pool, which PyTorch owns.
  std::vector<device::Handle> charges_;
};

class TorchEngine final : public backend::CardEngine {
 public:
  TorchEngine(const Peer& served, backend::Facts facts, device::Budget& budget)
      : module_(served.adopt<Peer>("on_card", budget.device().ordinal())),
        facts_(std::move(facts)),
        budget_(budget),
        weights_(budget.charge(module_->call<std::size_t>("weight_bytes"))) {}

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return facts_; }
  std::unique_ptr<backend::Executor> make_executor() override {
    return std::make_unique<TorchExecutor>(module_->adopt<Peer>("make_lane"), facts_.signature, budget_);
  }
  void settle() override { module_->call("settle"); }

 private:
  std::unique_ptr<Peer> module_;
  backend::Facts facts_;
  device::Budget& budget_;
  device::Handle weights_;
};

}  // namespace

BatchFunction python_function(nb::object function, nb::object maker) {
  return [peer = std::make_shared<Peer>(nb::make_tuple(std::move(function), std::move(maker)))](
             std::span<const TensorView> inputs) {
    // Copied both ways: the function may change or keep what it is given, and reuse what it returns.
    std::vector<Tensor> copies;
    for (const TensorView& input : inputs) copies.push_back(Tensor::copy_of(input));
    return peer->with([&](nb::handle both) {
      const nb::object results = call_python(both[0], nb::tuple(to_arrays(std::move(copies), both[1])));
      Borrowed borrowed;
      std::vector<Tensor> outputs;
      const auto refusal = [](const std::string& why) {
        return ModelError("the function's output is unusable: " + why);
      };
      try {
        for (const nb::handle result : results) outputs.push_back(Tensor::copy_of(borrowed.view_of(result, nullptr)));
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_ValueError)) throw;
        throw refusal(nb::str(error.value()).c_str());
      } catch (const InvalidInput& error) {
        throw refusal(error.what());
      }
      return outputs;
    });
  };
}

backend::CardLoader torch_loader(nb::object module, backend::Facts facts) {
  return [peer = std::make_shared<Peer>(std::move(module)), facts = std::move(facts)](device::Budget& budget) {
    return std::make_unique<TorchEngine>(*peer, facts, budget);
  };
}

}  // namespace treadle::python
