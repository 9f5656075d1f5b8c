#include "worker/client/doors.hpp"

#include <array>
#include <atomic>

#include "os/environment.hpp"
#include "os/supervisor.hpp"
#include "treadle/errors.hpp"
#include "worker/client.hpp"

namespace treadle::worker {
namespace {

// No locks, as another thread may hold one at a fork.
std::array<std::atomic<const os::Door*>, most_cards + 1> doors{};
std::array<std::atomic<int>, most_cards + 1> open_models{};
std::atomic<const std::vector<std::string>*> chosen_command{nullptr};

std::vector<std::string> command() {
  if (const auto* chosen = chosen_command.load()) return *chosen;
  const std::string python = os::environment("TREADLE_PYTHON");
  if (python.empty()) return {os::library_folder() / "treadle-worker"};
  return python_command(python, {});
}

}  // namespace

void set_command(std::vector<std::string> command) {
  const auto* before = chosen_command.load();
  // The old one is left, as another thread may be reading it.
  if (before == nullptr || *before != command) chosen_command = new std::vector(std::move(command));
}

std::vector<std::string> python_command(std::string interpreter, const std::vector<std::string>& search_path) {
  // Python would otherwise look for modules in the current folder first.
  std::vector<std::string> command{std::move(interpreter), "-u", "-c",
                                   "import sys; sys.path[:] = sys.argv[1:] or filter(None, sys.path); "
                                   "import treadle._worker as worker; worker.main()"};
  command.insert(command.end(), search_path.begin(), search_path.end());
  return command;
}

void pass_to_worker(int card, const os::Descriptor& socket, const os::Descriptor& memory) {
  auto& door = doors.at(card + 1);
  if (door != nullptr && door.load()->pass(socket, memory)) return;
  delete door.exchange(nullptr);
  door = new os::Door(command());
  if (!door.load()->pass(socket, memory)) throw ModelError("the worker's supervisor ended as it started");
}

void count_model(int card, int change) { open_models.at(card + 1) += change; }

void close_door(int card) {
  if (open_models.at(card + 1) == 0) delete doors.at(card + 1).exchange(nullptr);
}

}  // namespace treadle::worker
