// A supervisor is a small process that keeps one worker alive for as long as any client holds its door. It never
// starts CUDA, so it can fork each new worker from itself.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.hpp"

namespace treadle::os {

/// The clients' end of a supervisor's door. Forked children share it. Const use is safe from any thread.
class Door {
 public:
  /// Starts `command`, which must call `supervise`. Throws ModelError.
  explicit Door(const std::vector<std::string>& command);
  Door(const Door&) = delete;
  Door& operator=(const Door&) = delete;
  ~Door();

  /// Hands two files to the worker, or to the next one. False if the supervisor has gone.
  [[nodiscard]] bool pass(const Descriptor& first, const Descriptor& second) const;

 private:
  /// A child that turns into a daemon closes all that it inherited, and then reuses the numbers.
  [[nodiscard]] bool is_intact() const;

  Descriptor socket_;
  std::uint64_t identity_ = 0;
};

/// A worker's ties to its supervisor. Const use is safe from any thread.
struct Supervised {
  static constexpr std::chrono::milliseconds beat_interval{250};

  /// A worker that misses these for ten seconds is killed. One that has been `useful` for a second is replaced at once.
  void beat(bool useful) const;
  /// Ends this worker.
  [[noreturn]] void give_up(std::string_view reason) const;

  /// Gives what clients `pass`.
  Descriptor door;
  Descriptor pulse;
  /// Why the worker before this one ended, if there was one.
  std::string last_ending;
};

/// Turns this process, which must have one thread, into a supervisor. Returns only in its workers.
/// Throws ModelError if it was not started through a Door.
[[nodiscard]] Supervised supervise();

/// Where this library was loaded from.
[[nodiscard]] std::filesystem::path library_folder();

}  // namespace treadle::os
