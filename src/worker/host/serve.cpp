#include "os/process.hpp"
#include "os/socket.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/task_queue.hpp"
#include "runtime/trace.hpp"
#include "treadle/errors.hpp"
#include "worker/host.hpp"
#include "worker/host/session.hpp"

namespace treadle::worker {
namespace {

// A client that gets no thread, or sent no usable memory, sees its socket close. The others are not harmed.
void welcome(Worker& worker, const std::shared_ptr<os::Packet>& client) try {
  os::start_thread("treadle-client", [&worker, client] {
    try {
      std::make_shared<Session>(worker)->serve(std::move(client->files[0]), client->files[1]);
    } catch (const Error&) {
      return;
    }
  }).detach();
} catch (const OutOfMemory&) {
  return;
}

}  // namespace

void serve(os::Supervised supervised, PythonLoader python) {
  runtime::own_process();
  runtime::start_helpers_and_chores();
  Worker worker(std::move(supervised), std::move(python));
  os::start_thread("treadle-watch", [&] { worker.watch(); }).detach();
  const os::Descriptor& door = worker.supervised().door;
  while (true) {
    os::wait_for_packet(door);
    auto client = std::make_shared<os::Packet>(os::receive_packet(door).value_or(os::Packet{"nothing yet"}));
    if (client->bytes.empty()) {
      runtime::trace::flush();
      worker.supervised().give_up("its last client has gone");
    }
    if (client->files.size() == 2) welcome(worker, client);
  }
}

}  // namespace treadle::worker
