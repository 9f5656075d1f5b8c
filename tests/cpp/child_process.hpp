#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <ostream>
#include <string>
#include <vector>

namespace treadle::test {

/// How a process ended. A plain value.
struct Ending {
  /// As a shell gives it: 128 and the number, for a signal.
  int status = 0;
  /// All that it wrote to the standard error stream.
  std::string errors;

  bool operator==(const Ending&) const = default;
  friend void PrintTo(const Ending& ending, std::ostream* out) {
    *out << ending.status << " \"" << ending.errors << '"';
  }
};

inline int wait_for_child(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, 0) != child) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/// Runs a program to its end. Safe from any thread.
inline Ending run_child(std::vector<std::string> command) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {-1, "no pipe"};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const bool started = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  Ending ending;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
    ending.errors.append(buffer.data(), count);
  close(ends[0]);
  ending.status = started ? wait_for_child(child) : -1;
  return ending;
}

}  // namespace treadle::test
