#include "os/supervisor.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "os/socket.hpp"
#include "treadle/errors.hpp"

namespace treadle::os {
namespace {

constexpr int door_number = 3;
constexpr std::string_view idle_beat = ".";
constexpr std::string_view useful_beat = "+";
constexpr int beats_a_second = std::chrono::seconds(1) / Supervised::beat_interval;

std::uint64_t identity_of(int socket) {
  struct stat status{};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

int wait_for_exit(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

std::string describe_exit(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("it exited with status {}", WEXITSTATUS(status));
  return fmt::format("it was ended by signal {} ({})", WTERMSIG(status), sigdescr_np(WTERMSIG(status)));
}

// In its own session, so that a Ctrl-C or a hang-up is the client's to deal with.
pid_t spawn(const std::vector<std::string>& command, const Descriptor& door) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, door.number(), door_number);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, door_number + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments.front(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = failure;
  if (failure != 0) throw_system_error(fmt::format("starting the worker {}", command.front()).c_str());
  return child;
}

struct Life {
  std::string ending;
  int useful_beats = 0;
  bool has_clients = true;
};

Life watch(pid_t worker, const Descriptor& pulse) {
  constexpr int patience_seconds = 10;
  Life life;
  // Counted and not timed, as a machine that is suspended stops the worker too.
  for (int silent_seconds = 0; life.ending.empty();) {
    std::array<pollfd, 2> watched{{{door_number, POLLRDHUP}, {pulse.number(), POLLIN}}};
    if (poll(watched.data(), watched.size(), 1000) == 0 && ++silent_seconds == patience_seconds)
      life.ending = fmt::format("it did not respond for {} s", patience_seconds);
    life.has_clients = watched[0].revents == 0;
    if (!life.has_clients) break;
    const std::optional<Packet> packet = receive_packet(pulse);
    if (!packet) continue;
    if (packet->bytes.empty()) break;
    silent_seconds = 0;
    if (packet->bytes == useful_beat) {
      ++life.useful_beats;
    } else if (packet->bytes != idle_beat) {
      life.ending = packet->bytes;
    }
  }
  // It has seen the door close too, and has a moment to write its trace.
  if (pollfd ended{pulse.number(), POLLRDHUP}; !life.has_clients) poll(&ended, 1, 500);
  // With whatever programs it has started.
  kill(-worker, SIGKILL);
  kill(worker, SIGKILL);
  const int status = wait_for_exit(worker);
  if (life.ending.empty()) life.ending = describe_exit(status);
  return life;
}

// Finding the request that is to blame takes two workers, so only a third in a row waits.
void back_off(int failures) {
  if (failures <= 2) return;
  pollfd door{door_number, POLLRDHUP};
  if (poll(&door, 1, std::min(5000, 100 << std::min(failures - 3, 6))) > 0) _exit(0);
}

}  // namespace

Door::Door(const std::vector<std::string>& command) {
  auto [ours, theirs] = socket_pair();
  if (const int status = wait_for_exit(spawn(command, theirs)); status != 0)
    throw ModelError(fmt::format("the worker {} did not start: {}", command.front(), describe_exit(status)));
  socket_ = std::move(ours);
  socket_.share_with_forks();
  identity_ = identity_of(socket_.number());
}

Door::~Door() {
  // The number is someone else's now, and must stay open.
  if (!is_intact()) new (&socket_) Descriptor;
}

bool Door::pass(const Descriptor& first, const Descriptor& second) const {
  return is_intact() && send_packet(socket_, "client", {first.number(), second.number()});
}

bool Door::is_intact() const { return identity_of(socket_.number()) == identity_; }

void Supervised::beat(bool useful) const { send_packet(pulse, useful ? useful_beat : idle_beat); }

void Supervised::give_up(std::string_view reason) const {
  send_packet(pulse, reason);
  _exit(1);
}

Supervised supervise() {
  if (identity_of(door_number) == 0) throw ModelError("the worker is started by loading a model with `isolated`");
  fcntl(door_number, F_SETFD, FD_CLOEXEC);
  // The client waits for this exit, and is left with no child that its own waiting could trip over.
  if (const pid_t supervisor = fork(); supervisor != 0) _exit(supervisor > 0 ? 0 : 1);
  prctl(PR_SET_NAME, "treadle-keeper");
  // A service manager signals every process at once, and the clients still have requests to finish.
  std::ignore = std::signal(SIGTERM, SIG_IGN);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const pid_t supervisor = getpid();
  std::string last_ending;
  for (int failures = 0;; back_off(++failures)) {
    auto [ours, theirs] = socket_pair();
    theirs.share_with_forks();
    const pid_t worker = fork();
    if (worker == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != supervisor) _exit(1);
      setpgid(0, 0);
      prctl(PR_SET_NAME, "treadle-worker");
      std::ignore = std::signal(SIGTERM, SIG_DFL);
      return {{door_number, ""}, {fcntl(theirs.number(), F_DUPFD_CLOEXEC, 0), "starting a worker"}, last_ending};
    }
    if (worker < 0) continue;
    theirs = {};
    const Life life = watch(worker, ours);
    if (!life.has_clients) _exit(0);
    if (life.useful_beats >= beats_a_second) failures = 0;
    last_ending = life.ending;
    dprintf(STDERR_FILENO, "treadle: replacing the worker: %s\n", last_ending.c_str());
  }
}

std::filesystem::path library_folder() {
  // The loader made it absolute, so it holds after the program has changed folder.
  Dl_info library{};
  void* handle = nullptr;
  dladdr1(reinterpret_cast<const void*>(&identity_of), &library, &handle, RTLD_DL_LINKMAP);
  std::array<char, PATH_MAX> folder{};
  dlinfo(handle, RTLD_DI_ORIGIN, folder.data());
  return folder.data();
}

}  // namespace treadle::os
