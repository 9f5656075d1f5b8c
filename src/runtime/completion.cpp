#include "runtime/completion.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "os/busy_core.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {

Completion::Completion(std::shared_ptr<Counters> counters, bool is_counted)
    : counters_(std::move(counters)), is_counted_(counters_ && is_counted) {
  if (is_counted_) ++counters_->accepted;
}

bool Completion::begin() noexcept {
  Phase expected = Phase::queued;
  return phase_.compare_exchange_strong(expected, Phase::running);
}

void Completion::publish(Outputs outputs, std::exception_ptr error) {
  if (is_counted_) {
    if (error) ++counters_->failures;
    ++counters_->ended;
  }
  std::vector<std::move_only_function<void()>> next;
  outputs_ = std::move(outputs);
  error_ = std::move(error);
  ended_.set();
  {
    const std::scoped_lock lock(mutex_);
    published_ = true;
    next.swap(next_);
  }
  for (auto& step : next) step();
}

void Completion::succeed(Outputs outputs) {
  if (claim()) publish(std::move(outputs), nullptr);
}

void Completion::fail(std::exception_ptr error) {
  if (claim()) publish({}, std::move(error));
}

void Completion::expire() {
  if (claim())
    publish({}, std::make_exception_ptr(DeadlineExceeded("the request could not be answered within its timeout")));
}

bool Completion::cancel() {
  Phase expected = Phase::queued;
  if (!phase_.compare_exchange_strong(expected, Phase::claimed)) return false;
  publish({}, std::make_exception_ptr(Cancelled("the request was cancelled")));
  return true;
}

void Completion::on_end(std::move_only_function<void()> next) {
  {
    const std::scoped_lock lock(mutex_);
    if (!published_) {
      next_.push_back(std::move(next));
      return;
    }
  }
  next();
}

void Completion::cancel_on_end(std::weak_ptr<Completion> part) {
  on_end([part = std::move(part)] {
    if (const auto queued = part.lock()) queued->cancel();
  });
}

bool Completion::wait_for(Duration limit) {
  if (has_ended()) return true;
  if (generation_ != os::fork_generation())
    throw Closed("this request was made before a fork, and ends only in the parent");
  return ended_.wait_for(limit);
}

void Completion::await(Time deadline, void (*while_waiting)(), bool spin, bool lent_inputs) {
  if (spin) spin_briefly(deadline);
  while (!has_ended()) {
    const Duration left = deadline - Clock::now();
    if (left <= Duration::zero()) {
      expire();
      ended_.wait();
    } else if (!wait_for(while_waiting != nullptr ? std::min(left, interrupt_interval) : left) &&
               while_waiting != nullptr) {
      try {
        while_waiting();
      } catch (...) {
        if (lent_inputs && !cancel()) ended_.wait();
        fail(std::make_exception_ptr(Cancelled("the caller was interrupted")));
        throw;
      }
    }
  }
}

Outputs& Completion::outputs() {
  if (error_) std::rethrow_exception(error_);
  return outputs_;
}

std::size_t Completion::result_bytes() const noexcept {
  std::size_t bytes = 0;
  for (const Tensor& output : outputs_) bytes += output.bytes();
  return bytes;
}

void Completion::spin_briefly(Time deadline) const {
  if (os::BusyCore::spare() <= 0) return;
  const os::BusyCore busy;
  const Time until = std::min(deadline, Clock::now() + std::chrono::milliseconds(3));
  // Yielding, as the scheduler may have put this thread on the dispatcher's own core.
  while (!has_ended() && Clock::now() < until) std::this_thread::yield();
}

}  // namespace treadle::runtime
