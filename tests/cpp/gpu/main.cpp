// Tests for a real card. With --simulated they run on the simulated one, which holds it to the same behaviour.
// With --end=MANNER, this program loads the plan and ends in that manner.
#include "../endings.hpp"
#include "card.hpp"
#include "os/environment.hpp"
#include "simulated_card.hpp"
#include "strict_tensorrt.hpp"

int main(int argc, char** argv) {
  using namespace treadle;
  test::own_command = {"/proc/self/exe"};
  for (const std::string_view argument : std::span(argv, argc)) {
    if (argument == "--simulated") {
      standin::SimulatedCard::install();
      standin::StrictTensorRT::install();
      test::own_command.emplace_back(argument);
    } else if (argument.starts_with("--end=")) {
      return test::end_in_manner(argument.substr(argument.find('=') + 1), [] {
        return load(os::environment("TREADLE_TEST_PLAN"), {.devices = {"cuda:0"}, .lanes = 2, .max_batch = 2});
      });
    }
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
