#include "serve.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <vector>

#include "treadle/treadle.hpp"

namespace treadle::cli {

void become_server(char** arguments) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&size_of), &library);
  std::string program = std::filesystem::path(library.dli_fname).replace_filename("treadle-server");
  std::vector<char*> all{program.data()};
  while (*arguments != nullptr) all.push_back(*arguments++);
  all.push_back(nullptr);
  execv(program.c_str(), all.data());
  throw Error(errno == ENOENT ? "this Treadle was built without its server; build it again with TREADLE_SERVER on"
                              : fmt::format("cannot start {}: {}", program, std::generic_category().message(errno)));
}

}  // namespace treadle::cli
