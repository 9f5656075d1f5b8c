#include "runtime/admission.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/completion.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

Admission::Ticket::Ticket(std::shared_ptr<Admission> door) : door_(std::move(door)) { ++door_->tickets_; }

Admission::Ticket& Admission::Ticket::operator=(Ticket&& other) noexcept {
  std::swap(door_, other.door_);
  std::swap(weight_, other.weight_);
  return *this;
}

Admission::Ticket::~Ticket() {
  if (!door_) return;
  leave_queue();
  if (--door_->tickets_ == 0 && door_->closed_) {
    const std::scoped_lock lock(door_->mutex_);
    door_->empty_.notify_all();
  }
}

void Admission::Ticket::leave_queue() noexcept {
  if (weight_ == 0) return;
  door_->weight_ -= std::exchange(weight_, 0);
  --door_->places_;
  if (door_->waiting_ > 0) {
    const std::scoped_lock lock(door_->mutex_);
    door_->room_.notify_one();
  }
}

Admission::Ticket Admission::Ticket::companion() const { return Ticket(door_); }

Admission::Ticket Admission::visit() {
  Ticket ticket(shared_from_this());
  if (closed_) throw_closed();
  return ticket;
}

Admission::Ticket Admission::enter(std::size_t bytes, const CallOptions& options, Time deadline,
                                   const std::function<void()>& make_room) {
  Ticket ticket = visit();
  const std::size_t weight = bytes + 1;
  for (bool placed = try_place(weight, options.priority); !placed;) {
    make_room();
    if (try_place(weight, options.priority)) break;
    if (!options.wait) {
      throw Overloaded(fmt::format("{} has a full queue, of {} requests and {} bytes", name_, places_.load(),
                                   weight_.load() - places_.load()));
    }
    {
      std::unique_lock lock(mutex_);
      ++waiting_;
      room_.wait_until(lock, std::min(deadline, Clock::now() + interrupt_interval), [&] {
        placed = !closed_ && try_place(weight, options.priority);
        return placed || closed_;
      });
      --waiting_;
    }
    if (placed) break;
    if (closed_) throw_closed();
    if (Clock::now() >= deadline) throw DeadlineExceeded(fmt::format("{} had a full queue until the timeout", name_));
    if (options.while_waiting != nullptr) options.while_waiting();
  }
  ticket.weight_ = weight;
  return ticket;
}

void Admission::close() {
  closed_ = true;
  const std::scoped_lock lock(mutex_);
  room_.notify_all();
}

bool Admission::wait_until_empty(Time until) {
  std::unique_lock lock(mutex_);
  return empty_.wait_until(lock, until, [&] { return tickets_ == 0; });
}

void Admission::throw_closed() const { throw Closed(fmt::format("{} is closed", name_)); }

bool Admission::try_place(std::size_t weight, int priority) {
  // Urgent requests have a quarter more room, which the others cannot fill.
  const auto limit = [&](std::size_t most) { return most + (priority > 0 ? most / 4 : 0); };
  std::size_t places = places_;
  do {
    // One request always fits, however large.
    if (places >= limit(most_requests_) || (places > 0 && weight_ + weight > limit(most_bytes_))) return false;
  } while (!places_.compare_exchange_weak(places, places + 1));
  weight_ += weight;
  return true;
}

}  // namespace treadle::runtime
