#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "core/time.hpp"
#include "os/brief_mutex.hpp"
#include "os/shared_memory.hpp"
#include "worker/ring.hpp"

namespace treadle::worker {

/// One end of a client's connection to a worker. Messages go through shared memory, with no system call while the
/// other side is busy. A socket carries files and wake-ups, and shows when the other process has gone.
/// Safe from any thread.
class Channel {
 public:
  enum class Side { client, worker };
  /// Gets the messages in order, one at a time. If it throws, the channel ends.
  using Handler = std::function<void(Message)>;
  static constexpr std::size_t memory_bytes = 2 * sizeof(Ring);

  Channel(Side side, os::Descriptor socket, std::unique_ptr<os::SharedMemory> memory, Handler handler);

  /// Never waits, whatever the other process is doing.
  void send(const Message& message);
  /// Arrives before any message sent after it, or, if either side is short of descriptors, not at all.
  void send_file(std::uint64_t name, const os::Descriptor& file);
  /// Empty if none such was sent.
  [[nodiscard]] os::Descriptor take_file(std::uint64_t name);

  /// Handles messages until the channel ends. After each it polls for `linger`, if cores can be spared.
  void serve(Duration linger);
  /// Handles messages here until `done` or `until`, which spares waking a thread. Does nothing if another is polling.
  void listen(const std::function<bool()>& done, Time until);
  void end() noexcept;

 private:
  void poll_while(const std::function<bool(bool handled)>& go_on);
  bool handle_all(bool wait_for_turn);
  bool read_socket();
  void flush();

  os::Descriptor socket_;
  std::unique_ptr<os::SharedMemory> memory_;
  Ring* in_;
  Ring* out_;
  Handler handler_;
  std::atomic<bool> ended_{false};

  /// Those who send and the one who receives are on different cores, and share no cache line.
  alignas(64) os::BriefMutex send_mutex_;
  /// What the ring had no room for. Bounded, as each message is for a call that holds a place in a queue.
  std::deque<std::string> backlog_;

  alignas(64) std::mutex receive_mutex_;
  std::atomic<bool> has_backlog_{false};
  std::string received_;
  /// Only for the thread that serves.
  std::map<std::uint64_t, os::Descriptor> files_;
};

}  // namespace treadle::worker
