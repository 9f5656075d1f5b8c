#include "worker/channel.hpp"

#include <charconv>
#include <thread>

#include "os/process.hpp"
#include "os/socket.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

constexpr std::string_view bell = "!";

std::atomic<int> lingering_threads{0};

}  // namespace

Channel::Channel(Side side, os::Descriptor socket, std::unique_ptr<os::SharedMemory> memory, Handler handler)
    : socket_(std::move(socket)),
      memory_(std::move(memory)),
      in_(reinterpret_cast<Ring*>(memory_->data())),
      out_(in_ + 1),
      handler_(std::move(handler)) {
  if (memory_->size() != memory_bytes) throw ModelError("the client and the worker are of different versions");
  if (side == Side::client) std::swap(in_, out_);
}

void Channel::send(const Message& message) {
  std::string bytes;
  message.write_to(bytes);
  {
    const std::scoped_lock lock(send_mutex_);
    if (ended_) return;
    if (!backlog_.empty() || !out_->write(bytes)) backlog_.push_back(std::move(bytes));
    if (backlog_.empty() && out_->listeners > 0) return;
  }
  flush();
}

void Channel::flush() {
  {
    const std::scoped_lock lock(send_mutex_);
    if (!backlog_.empty()) out_->crowded = 1;
    while (!backlog_.empty() && out_->write(backlog_.front())) backlog_.pop_front();
    has_backlog_ = !backlog_.empty();
  }
  if (out_->listeners == 0 && !out_->is_empty() && out_->rung.exchange(1) == 0) os::send_packet(socket_, bell);
}

void Channel::send_file(std::uint64_t name, const os::Descriptor& file) {
  os::send_packet(socket_, std::to_string(name), {file.number()});
}

os::Descriptor Channel::take_file(std::uint64_t name) {
  if (!files_.contains(name)) read_socket();
  auto found = files_.extract(name);
  return found ? std::move(found.mapped()) : os::Descriptor();
}

void Channel::serve(Duration linger) {
  do {
    const bool may_linger = ++lingering_threads <= (os::cores() - 1) / 4;
    if (!may_linger) --lingering_threads;
    Time last = Clock::now();
    poll_while([&](bool handled) {
      if (handled) last = Clock::now();
      return may_linger && Clock::now() - last < linger;
    });
    if (may_linger) --lingering_threads;
    os::wait_for_packet(socket_);
  } while (read_socket());
  handle_all(true);
  end();
}

void Channel::listen(const std::function<bool()>& done, Time until) {
  if (in_->listeners == 0) poll_while([&](bool /*handled*/) { return !done() && Clock::now() < until; });
}

void Channel::end() noexcept {
  ended_ = true;
  os::shut_down(socket_);
}

void Channel::poll_while(const std::function<bool(bool handled)>& go_on) {
  ++in_->listeners;
  for (bool handled = handle_all(false); !ended_ && go_on(handled); handled = handle_all(false)) {
    if (!handled) os::relax();
  }
  --in_->listeners;
  handle_all(true);
}

bool Channel::handle_all(bool wait_for_turn) {
  if (in_->is_empty()) return false;
  std::unique_lock lock(receive_mutex_, std::defer_lock);
  if (wait_for_turn) {
    lock.lock();
  } else if (!lock.try_lock()) {
    return false;
  }
  const runtime::ServingScope serving;
  try {
    while (!ended_ && in_->read(received_)) {
      // A block is reused only after our message that gave it up. That order runs through the other process, and this
      // load makes it one that this process's threads, and ThreadSanitizer, can see.
      std::ignore = out_->written.load();
      for (std::string_view rest = received_; !ended_ && !rest.empty();) handler_(Message::parse(Ring::next_in(rest)));
    }
  } catch (const std::exception&) {
    end();
  }
  if (in_->crowded != 0 && in_->crowded.exchange(0) != 0) os::send_packet(socket_, bell);
  // The bell that says so is not heard while this thread keeps polling.
  if (has_backlog_) flush();
  return true;
}

// False once the other end has gone.
bool Channel::read_socket() {
  while (std::optional<os::Packet> packet = os::receive_packet(socket_)) {
    const std::string& bytes = packet->bytes;
    if (bytes.empty()) return false;
    std::uint64_t name = 0;
    std::from_chars(bytes.data(), bytes.data() + bytes.size(), name);
    if (!packet->files.empty()) files_[name] = std::move(packet->files.front());
  }
  in_->rung = 0;
  flush();
  return !ended_;
}

}  // namespace treadle::worker
