// treadle_endings MANNER MODEL DEVICE, where MODEL is a file or "function". The cards are simulated.
#include "endings.hpp"
#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"
#include "toys.hpp"

int main(int argc, char** argv) {
  using namespace treadle;
  if (argc != 4) return 2;
  standin::SimulatedCard::install();
  standin::StrictTensorRT::install();
  const std::string manner = argv[1];
  const auto load_model = [model = std::string(argv[2]), device = std::string(argv[3])] {
    if (model != "function") return load(model, {.devices = {device}, .lanes = 1, .max_batch = 2});
    const standin::Toy toy("affine");
    return from_function(toy.run, toy.inputs, toy.outputs);
  };
  if (manner != "after_fault") return test::end_in_manner(manner, load_model);

  alarm(120);
  static const Model model = load_model();
  for (int i = 0; i < 50; ++i) std::ignore = model.submit(test::zeros_for(model).front());
  standin::SimulatedCard::get(0).inject_fault();
  return 0;
}
