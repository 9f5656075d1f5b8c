#include "runtime/service.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/deadlines.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

constexpr std::size_t usual_queue = 4096;
constexpr std::size_t most_queued_bytes = std::size_t{1} << 30;

}  // namespace

Order Service::order_for(Inputs inputs, const CallOptions& options) const {
  refuse_if_inherited();
  return {arrange(facts().signature.inputs, std::move(inputs)), options, deadline_after(options.timeout)};
}

Outputs Service::call(Order order) {
  const Order waiting{.options = order.options, .deadline = order.deadline};
  const std::shared_ptr<Completion> completion = submit(std::move(order));
  await(*completion, waiting);
  return std::move(completion->outputs());
}

void Service::await(Completion& completion, const Order& order) {
  completion.await(order.deadline, order.options.while_waiting, card() != nullptr);
}

std::shared_ptr<Steps> Service::sequence(const std::map<std::string, std::string>& /*state*/) {
  throw InvalidInput(fmt::format("{} keeps no state", name_));
}

void Service::close(void (*while_waiting)()) {
  if (is_inherited()) return;
  stop_accepting();
  try {
    const Admission::Ticket using_libraries = hold_off_exit();
    drop(nullptr);
    // A function that never returns would keep this close, and so the exit, waiting for ever.
    while (!drain(Clock::now() + interrupt_interval)) {
      if (is_exiting()) return;
      try {
        if (while_waiting != nullptr) while_waiting();
      } catch (...) {
        drop_queued();
        throw;
      }
    }
    const std::scoped_lock lock(release_mutex_);
    if (!std::exchange(released_, true)) release();
  } catch (const Closed&) {
    return;  // The process is exiting, and frees everything itself.
  }
}

void Service::drop_queued() {
  if (is_inherited()) return;
  drop(std::make_exception_ptr(Closed(fmt::format("{} was closed before this request ran", name_))));
}

void Service::refuse_if_inherited() const {
  if (!is_inherited()) return;
  throw Closed(fmt::format(
      "{} was loaded before this process was forked, and its threads stayed behind; load it with isolated=True, "
      "which forked processes share; or load it after the fork (under gunicorn, without --preload), or start workers "
      "with spawn",
      name_));
}

std::shared_ptr<Admission> Service::make_admission(const std::string& name, std::size_t max_queue) {
  return std::make_shared<Admission>(name, max_queue != 0 ? max_queue : usual_queue, most_queued_bytes);
}

std::size_t Service::affordable(const Order& order) const {
  const std::size_t by_bytes = std::max<std::size_t>(2, most_queued_bytes / 4 / (total_bytes(order.inputs) + 1));
  return std::min(by_bytes, admission().most_requests());
}

}  // namespace treadle::runtime
