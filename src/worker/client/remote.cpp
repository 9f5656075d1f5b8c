#include "worker/client/remote.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstdio>

#include "core/host_copy.hpp"
#include "runtime/request.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

using namespace std::chrono_literals;
using runtime::views_of;

constexpr std::size_t usual_room = 4096;

std::string text_of(const std::exception_ptr& error) { return failure_of(0, error).text; }

}  // namespace

void add(Stats& total, const Stats& part) noexcept {
  for (const auto count : {&Stats::batches, &Stats::rows, &Stats::graph_hits, &Stats::restarts})
    total.*count += part.*count;
  for (const auto time : {&Stats::queue_seconds, &Stats::run_seconds, &Stats::busy_seconds}) total.*time += part.*time;
  for (const auto bytes : {&Stats::card_bytes, &Stats::staging_bytes}) total.*bytes += part.*bytes;
  for (const auto mean : {&Stats::busy_share, &Stats::overlap}) total.*mean = std::max(total.*mean, part.*mean);
  std::ranges::transform(total.batch_sizes, part.batch_sizes, total.batch_sizes.begin(), std::plus());
}

Remote::Remote(int card, std::uint64_t token, Recipe recipe)
    : link_(Link::to(card)), token_(token), recipe_(std::move(recipe)) {}

Opened Remote::load(LoadOptions& options, void (*while_waiting)()) {
  notices_.emplace();
  prepare();
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, runtime::interrupt_interval, [&] { return opened_ || failure_ || !notices_->empty(); });
    const auto notices = std::exchange(*notices_, {});
    const std::optional<Opened> opened = std::exchange(opened_, std::nullopt);
    const std::exception_ptr failure = failure_;
    if (opened && !opened->wants_example) notices_.reset();
    lock.unlock();
    for (const auto& [kind, text] : notices) {
      if (kind == Kind::progress && options.progress) options.progress(text);
      if (kind == Kind::warning) options.warn ? options.warn(text) : fmt::print(stderr, "treadle: {}\n", text);
    }
    if (failure) std::rethrow_exception(failure);
    if (opened && !opened->wants_example) return *opened;
    if (while_waiting != nullptr) while_waiting();
    if (!opened) continue;
    options.example = options.make_example(opened->facts.signature.inputs);
    lock.lock();
    recipe_.options.example = options.example;
    recipe_.makes_example = false;
    lock.unlock();
    link_.send(loading_call(Kind::example, options.example));
  }
}

void Remote::prepare() {
  if (const State state = state_; state == State::ready || state == State::loading) return;
  // Held until the opening is sent, so that no other thread's request overtakes it.
  const std::scoped_lock opening(opening_mutex_);
  std::unique_lock lock(mutex_);
  if (state_ == State::ready || state_ == State::loading) return;
  if (state_ == State::broken && Clock::now() < next_try_)
    throw DeviceLost(fmt::format("the model could not be loaded into a new worker: {}", text_of(failure_)));
  lock.unlock();
  try {
    link_.open(token_, shared_from_this());
  } catch (const std::exception&) {
    settle({}, runtime::current_error());
    throw;
  }
  lock.lock();
  if (is_opening_) state_ = State::loading;
}

bool Remote::is_ready() {
  const State state = state_;
  if (state == State::ready || state == State::loading) return state == State::ready;
  // A program that sends no requests to a model that is not healthy would otherwise never see it mend.
  const auto try_again = [self = shared_from_this()] {
    try {
      self->prepare();
    } catch (const std::exception&) {
      return;
    }
  };
  if (state == State::broken) {
    const std::scoped_lock lock(mutex_);
    if (Clock::now() >= next_try_) runtime::chores().post(try_again);
    return false;
  }
  try_again();
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, 1s, [&] { return state_ != State::loading; });
  return state_ == State::ready;
}

Report Remote::report() {
  std::optional<Report> fresh;
  const std::uint64_t restarts = [&] {
    const std::scoped_lock lock(mutex_);
    return carried_.restarts;
  }();
  try {
    if (is_ready() && !link_.is_silent())
      fresh = unpack_report(views_of(ask(Kind::report, {}, Clock::now() + 250ms, nullptr)));
  } catch (const Error&) {
    fresh.reset();
  }
  const std::scoped_lock lock(mutex_);
  if (fresh && restarts == carried_.restarts) {
    add(fresh->stats, carried_);
    last_report_ = std::move(*fresh);
  }
  last_report_.stats.restarts = carried_.restarts;
  return last_report_;
}

void Remote::warm_up(const std::vector<Shape>& shapes, void (*while_waiting)()) {
  prepare();
  std::ignore = ask(Kind::warm_up, pack(shapes), never, while_waiting);
}

void Remote::close() {
  const std::scoped_lock opening(opening_mutex_);
  const State state = state_;
  try {
    // Waiting is only so that its memory is free on return.
    if (state != State::unopened)
      std::ignore = ask(Kind::close, {}, Clock::now() + (state == State::ready ? 5s : 0s), nullptr);
  } catch (const Error&) {
    state_ = State::broken;
  }
  link_.leave(token_, std::make_exception_ptr(Closed("the model is closed")));
  const std::scoped_lock lock(mutex_);
  state_ = State::broken;
  failure_ = std::make_exception_ptr(Closed("it is closed"));
  next_try_ = never;
  last_report_.stats.card_bytes = 0;
}

std::size_t Remote::room_for(std::size_t input_bytes) const noexcept {
  return std::max(usual_room, rooms_[std::bit_width(input_bytes)].load(std::memory_order_relaxed));
}

// Too little costs a second trip, and too much only address space, so it rises at once and falls slowly.
void Remote::note_results(std::size_t input_bytes, std::size_t result_bytes) noexcept {
  auto& room = rooms_[std::bit_width(input_bytes)];
  const std::size_t before = room.load(std::memory_order_relaxed);
  if (before != result_bytes) room.store(std::max(result_bytes, before - before / 64), std::memory_order_relaxed);
}

void Remote::lose_worker() {
  const std::scoped_lock lock(mutex_);
  if (state_ == State::ready) state_ = State::loading;
  const std::uint64_t restarts = carried_.restarts + 1;
  carried_ = last_report_.stats;
  carried_.restarts = restarts;
  carried_.card_bytes = carried_.staging_bytes = 0;
  carried_.busy_share = carried_.overlap = 0;
}

void Remote::hear(Kind kind, std::string text) {
  const std::scoped_lock lock(mutex_);
  if (notices_) notices_->emplace_back(kind, std::move(text));
  changed_.notify_all();
}

Call Remote::opening() {
  const std::scoped_lock lock(mutex_);
  is_opening_ = true;
  return loading_call(Kind::open, pack(recipe_));
}

Call Remote::call_with(Kind kind, const std::vector<Tensor>& inputs) const {
  Call call = make_call(link_.arena(), {.kind = kind, .model = token_}, views_of(inputs), usual_room);
  for (std::size_t i = 0; i < inputs.size(); ++i) copy_on_host(call.message.tensors[i], inputs[i]);
  return call;
}

Call Remote::loading_call(Kind kind, const std::vector<Tensor>& inputs) {
  Call call = call_with(kind, inputs);
  call.answer = [self = shared_from_this()](const auto& results, const auto& error) { self->settle(results, error); };
  return call;
}

std::vector<Tensor> Remote::ask(Kind kind, const std::vector<Tensor>& inputs, Time deadline, void (*while_waiting)()) {
  const auto completion = std::make_shared<runtime::Completion>();
  Call call = call_with(kind, inputs);
  call.answer = [completion](std::vector<Tensor> results, const std::exception_ptr& error) {
    error ? completion->fail(error) : completion->succeed({nullptr, std::move(results)});
  };
  link_.send(std::move(call));
  completion->await(deadline, while_waiting, false);
  if (kind == Kind::report && completion->error() && state_ == State::ready) link_.note_unanswered(completion);
  return std::move(completion->outputs()).release();
}

void Remote::settle(const std::vector<Tensor>& results, const std::exception_ptr& error) noexcept {
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
  try {
    if (error) std::rethrow_exception(error);
    opened_ = unpack_opened(views_of(results));
    if (opened_->wants_example) return;
    if (!recipe_.sources) recipe_.sources = opened_->sources;
    process_ = opened_->process;
    failure_ = nullptr;
    failures_ = 0;
    state_ = State::ready;
  } catch (const std::exception&) {
    failure_ = runtime::current_error();
    next_try_ = Clock::now() + 1s * (1 << std::min(failures_++, 6));
    state_ = State::broken;
  }
  is_opening_ = false;
}

}  // namespace treadle::worker
