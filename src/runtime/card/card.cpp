#include "runtime/card/card.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/layout.hpp"
#include "core/signature.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

struct Cards {
  std::mutex mutex;
  Card::Opener opener = device::open_cuda;
  std::map<int, Card> open;
};

}  // namespace

Card& Card::get(int ordinal) {
  auto& cards = os::per_process<Cards>();
  const std::scoped_lock lock(cards.mutex);
  auto found = cards.open.find(ordinal);
  if (found == cards.open.end()) found = cards.open.try_emplace(ordinal, cards.opener(ordinal)).first;
  found->second.throw_if_lost();
  return found->second;
}

void Card::set_opener(Opener opener) {
  auto& cards = os::per_process<Cards>();
  const std::scoped_lock lock(cards.mutex);
  cards.opener = std::move(opener);
}

Card::Card(std::unique_ptr<device::Device> device)
    : device_(std::move(device)),
      pinned_(*device_, device::Memory::pinned, std::bind_front(&Card::tidy_later, this)),
      on_card_(*device_, device::Memory::card, std::bind_front(&Card::tidy_later, this)),
      small_results_(*device_, device::Memory::card, std::bind_front(&Card::tidy_later, this)),
      dispatcher_([this] { check_health(); }),
      upload_stream_(device_->create_stream(0)),
      download_stream_(device_->create_stream(0)) {}

device::Handle Card::allocate(device::Memory memory, std::size_t bytes) {
  return allocate_from(memory == device::Memory::pinned ? pinned_ : on_card_, bytes);
}

device::Handle Card::allocate_from(device::Pool& pool, std::size_t bytes) {
  if (any_retired_) collect_retired();
  return pool.allocate(bytes);
}

device::Handle Card::allocate_for_user(std::size_t bytes, void* stream) {
  const bool may_wait = stream == nullptr && bytes <= 64 << 10;
  device::Handle block = allocate_from(may_wait ? small_results_ : on_card_, bytes);
  void* address = block.get();
  return {address, [this, stream, may_wait, block = std::move(block)](void*) mutable {
            if (generation_ != os::fork_generation() || is_exiting() || lost_) {
              // Nothing is reused from here on, and a forked child must not touch the pool's lock.
              static auto* const kept = new std::vector<device::Handle>;
              static std::mutex kept_mutex;
              const std::scoped_lock lock(kept_mutex);
              kept->push_back(std::move(block));
              return;
            }
            release_after(stream, std::move(block), may_wait);
          }};
}

// An event for each small result would hold all callers up in the driver, so they share one. Only the default stream is
// sure to exist by then. The last few wait for good, and keep their slabs; so none waits in a pool that has grown.
void Card::release_after(void* stream, device::Handle block, bool may_wait) {
  constexpr std::size_t enough = 32;
  constexpr std::size_t most_kept_bytes = std::size_t{32} << 20;
  std::vector<device::Handle> blocks;
  if (may_wait) {
    const bool has_grown = small_results_.reserved() > most_kept_bytes;
    const std::scoped_lock lock(retired_mutex_);
    let_go_.push_back(std::move(block));
    if (let_go_.size() < enough && !has_grown) return;
    blocks.swap(let_go_);
  } else {
    blocks.push_back(std::move(block));
  }
  try {
    std::ignore = mark(stream, std::move(blocks));
  } catch (const Error&) {
    check_health();
  }
}

// Freeing waits for the whole card, so no caller does it. A burst's memory goes back a few seconds after the burst.
void Card::tidy_later(std::vector<device::Handle> unused) {
  constexpr std::size_t worth_keeping = std::size_t{64} << 20;
  const auto unless_exiting = [](const auto& free) {
    try {
      const Admission::Ticket using_driver = hold_off_exit();
      free();
      return true;
    } catch (const Closed&) {
      return false;
    }
  };
  if (!unused.empty()) {
    chores().post(
        [unless_exiting, slabs = new std::vector(std::move(unused))] { unless_exiting([&] { delete slabs; }); });
  }
  if (staging_bytes() <= worth_keeping || tidying_.exchange(true)) return;
  chores().post([this, unless_exiting] {
    const auto tidy = [&] {
      collect_retired();
      for (device::Pool* pool : {&pinned_, &on_card_, &small_results_}) pool->trim_if_oversized();
    };
    do {
      std::this_thread::sleep_for(std::chrono::seconds(2));
    } while (unless_exiting(tidy) && staging_bytes() > worth_keeping);
    tidying_ = false;
  });
}

void Card::trim() {
  collect_retired();
  for (device::Pool* pool : {&pinned_, &on_card_, &small_results_}) pool->trim();
}

std::shared_ptr<Transfer> Card::send(device::Memory memory, const device::Handle& to, const device::Handle& from,
                                     std::size_t bytes) {
  void* stream = (memory == device::Memory::card ? upload_stream_ : download_stream_).get();
  const std::scoped_lock lock(send_mutex_);
  device_->transfer(to.get(), from.get(), bytes, stream);
  return mark(stream, {to, from});
}

std::shared_ptr<Transfer> Card::mark(void* stream, std::vector<std::shared_ptr<void>> memory) {
  device::Handle event;
  try {
    event = device_->create_event();
    device_->record(event.get(), stream);
  } catch (const Error&) {
    device_->drain(stream);  // With no event, only waiting shows that the memory may be reused.
    throw;
  }
  return {new Transfer{std::move(event), std::move(memory), stream}, [this](Transfer* transfer) { retire(transfer); }};
}

Tensor Card::concatenate(std::span<const TensorView> parts, int axis, Place place) {
  TensorView whole{.dtype = parts.front().dtype, .shape = parts.front().shape, .place = place};
  for (const TensorView& part : parts.subspan(1)) whole.shape[axis] += part.shape[axis];
  return explaining_faults([&] {
    device::Handle memory = allocate_for_user(whole.bytes(), place.stream);
    whole.data = memory.get();
    const device::Handle stream = device_->create_stream(0);
    std::int64_t start = 0;
    try {
      for (const TensorView& part : parts) {
        device_->copy_tensor(axis == no_axis ? whole : slice(whole, axis, start, part.shape[axis]), part, stream.get());
        if (axis != no_axis) start += part.shape[axis];
      }
    } catch (const Error&) {
      device_->drain(stream.get());  // The earlier copies still use the memory.
      throw;
    }
    device_->drain(stream.get());
    return Tensor(std::move(whole), std::move(memory));
  });
}

device::Handle Card::watch(std::string model, std::function<long()> load) {
  auto token = std::make_unique<char>();
  const std::scoped_lock lock(health_mutex_);
  watched_.emplace(token.get(), std::pair{std::move(model), std::move(load)});
  return {token.release(), [this](char* done) {
            const std::unique_ptr<char> owner(done);
            const std::scoped_lock unwatching(health_mutex_);
            watched_.erase(done);
          }};
}

std::exception_ptr Card::check_health() noexcept {
  if (lost_) return fault_;
  try {
    device_->check_health();
    return nullptr;
  } catch (const Error& error) {
    const std::scoped_lock lock(health_mutex_);
    if (lost_) return fault_;
    std::vector<std::string> running;
    for (const auto& [token, model] : watched_) {
      if (model.second() > 0) running.push_back(model.first);
    }
    fault_ = std::make_exception_ptr(DeviceLost(fmt::format(
        "cuda:{} is lost to this process: {}, while running {}{}", device_->ordinal(), error.what(),
        running.empty() ? "no model of Treadle's" : fmt::to_string(fmt::join(running, ", ")), lost_card_remedy)));
    lost_ = true;
  }
  dispatcher_.notify();
  return fault_;
}

void Card::throw_if_lost() const {
  if (lost_) std::rethrow_exception(fault_);
}

void Card::retire(Transfer* transfer) noexcept {
  std::unique_ptr<Transfer> owned(transfer);
  if (owned->ended) return;
  const std::scoped_lock lock(retired_mutex_);
  retired_.push_back(std::move(owned));
  any_retired_ = true;
}

void Card::collect_retired() {
  std::vector<std::unique_ptr<Transfer>> retired;
  {
    const std::scoped_lock lock(retired_mutex_);
    retired.swap(retired_);
    any_retired_ = false;
  }
  // Most are on one stream and end in order, so a few that have not ended speak for the rest.
  int unfinished = 0;
  for (std::unique_ptr<Transfer>& transfer : retired) {
    try {
      transfer->ended = unfinished < 4 && device_->has_reached(transfer->event.get());
    } catch (const Error&) {
      transfer->ended = true;  // The card has stopped, and writes nothing more.
    }
    if (!transfer->ended) ++unfinished;
    retire(transfer.release());
  }
}

}  // namespace treadle::runtime
