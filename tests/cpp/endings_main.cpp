// treadle_endings MANNER MODEL DEVICE, where MODEL is a file or "function", and DEVICE may be "isolated".
// With no arguments it is a worker, whose card faults on SIGUSR1. The cards are simulated.
#include "endings.hpp"
#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"
#include "toys.hpp"
#include "worker/client.hpp"
#include "worker/host.hpp"

namespace {

[[noreturn]] void be_a_worker() {
  treadle::os::Supervised supervised = treadle::os::supervise();
  treadle::standin::SimulatedCard::install();
  treadle::standin::StrictTensorRT::install();
  static sigset_t fault;
  sigaddset(&fault, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &fault, nullptr);
  std::thread([] {
    if (int signal = 0; sigwait(&fault, &signal) == 0) treadle::standin::SimulatedCard::get(0).inject_fault();
  }).detach();
  treadle::worker::serve(std::move(supervised));
}

}  // namespace

int main(int argc, char** argv) {
  using namespace treadle;
  if (argc != 4) be_a_worker();
  standin::SimulatedCard::install();
  standin::StrictTensorRT::install();
  worker::set_command({argv[0]});
  const std::string manner = argv[1];
  const auto load_model = [model = std::string(argv[2]), device = std::string(argv[3])] {
    if (device == "isolated") return load(model, {.isolated = true, .lanes = 1, .max_batch = 2});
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
