#include "os/descriptor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <system_error>
#include <vector>

#include "os/process.hpp"
#include "treadle/errors.hpp"

namespace treadle::os {
namespace {

// Held across a fork, so that the child finds the list whole.
std::mutex private_mutex;

std::vector<int>& private_numbers() {
  static auto* const numbers = new std::vector<int>;
  return *numbers;
}

void close_private() {
  for (const int number : private_numbers()) close(number);
  private_numbers().clear();
  private_mutex.unlock();
}

void hold_list() { private_mutex.lock(); }
void release_list() { private_mutex.unlock(); }

[[maybe_unused]] const int fork_handler = pthread_atfork(hold_list, release_list, close_private);

}  // namespace

Descriptor::Descriptor(int number, const char* what) : number_(number), generation_(fork_generation()) {
  if (number < 0) throw_system_error(what);
  if (number <= STDERR_FILENO) {
    // The program has closed a standard stream, and may still print to it.
    number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(number);
    if (number_ < 0) throw_system_error(what);
  }
  const std::scoped_lock lock(private_mutex);
  private_numbers().push_back(number_);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  std::swap(generation_, other.generation_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ < 0 || (generation_ != -1 && generation_ != fork_generation())) return;
  const std::scoped_lock lock(private_mutex);
  std::erase(private_numbers(), number_);
  close(number_);
}

void Descriptor::share_with_forks() {
  const std::scoped_lock lock(private_mutex);
  std::erase(private_numbers(), number_);
  generation_ = -1;
}

Descriptor open_for_reading(const std::filesystem::path& path) {
  return {open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "opening the file"};
}

std::filesystem::path path_for_others(const Descriptor& file) {
  return fmt::format("/proc/{}/fd/{}", getpid(), file.number());
}

void throw_system_error(const char* what) {
  const int code = errno;
  const std::string message = fmt::format("{} failed: {}", what, std::generic_category().message(code));
  if (code == ENOMEM || code == ENOSPC) throw OutOfMemory(message, 0);
  throw ModelError(message);
}

}  // namespace treadle::os
