#include "serve.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "os/supervisor.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {

void become_server(char** arguments) {
  std::string program = os::library_folder() / "treadle-server";
  std::vector<char*> all{program.data()};
  while (*arguments != nullptr) all.push_back(*arguments++);
  all.push_back(nullptr);
  execv(program.c_str(), all.data());
  throw Error(errno == ENOENT ? "this Treadle was built without its server; build it again with TREADLE_SERVER on"
                              : fmt::format("cannot start {}: {}", program, std::generic_category().message(errno)));
}

}  // namespace treadle::cli
