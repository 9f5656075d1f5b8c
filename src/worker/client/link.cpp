#include "worker/client/link.hpp"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "core/layout.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/request.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"
#include "worker/client/doors.hpp"

namespace treadle::worker {
namespace {

struct Links {
  std::mutex mutex;
  std::map<int, Link> by_card;
};

std::atomic<runtime::Progress>& progress_of(const Call& call) {
  return *reinterpret_cast<std::atomic<runtime::Progress>*>(call.block.bytes().last(progress_bytes).data());
}

bool is_load(const Call& call) {
  return call.message.header.kind == Kind::open || call.message.header.kind == Kind::example;
}

}  // namespace

Call make_call(Arena& arena, Header header, std::span<const TensorView> inputs, std::size_t room) {
  Call call{{header, {inputs.begin(), inputs.end()}},
            arena.allocate(block_size(inputs) + aligned(room) + progress_bytes)};
  progress_of(call) = runtime::Progress::untouched;
  call.message.header.block = call.block.extent;
  place_in(call.block.bytes(), call.message.tensors);
  return call;
}

Link& Link::to(int card) {
  auto& links = os::per_process<Links>();
  const std::scoped_lock lock(links.mutex);
  return links.by_card.try_emplace(card, card).first->second;
}

void Link::open(std::uint64_t model, std::shared_ptr<Tenant> tenant) {
  const std::scoped_lock lock(mutex_);
  if (!channel_) connect();
  Call opening = tenant->opening();
  tenants_[model] = std::move(tenant);
  send_locked(std::move(opening));
}

void Link::leave(std::uint64_t model, const std::exception_ptr& reason) {
  drop(model, reason);
  const std::scoped_lock lock(mutex_);
  tenants_.erase(model);
  if (tenants_.empty()) disconnect();
}

void Link::disconnect() {
  const std::shared_ptr<Channel> channel = std::exchange(channel_, nullptr);
  if (channel && calls_.empty()) channel->end();
  if (channel && !calls_.empty()) orphans_[channel.get()].swap(calls_);
  calls_.clear();
  arena_.share_through(nullptr);
  close_door(card_);
  if (arena_.bytes() > 0) runtime::chores().post([this] { arena_.trim(); });
}

void Link::drop(std::uint64_t model, const std::exception_ptr& reason) {
  std::vector<decltype(Call::answer)> answers;
  const auto take = [&](Sent& call) {
    if (call.message.header.model != model || !call.answer) return false;
    call.is_abandoned = true;
    answers.push_back(std::exchange(call.answer, nullptr));
    return true;
  };
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [number, call] : calls_) {
      if (take(call) && channel_) channel_->send({{.kind = Kind::cancel, .call = number}});
    }
    std::ranges::for_each(buried_, take);
  }
  for (const auto& answer : answers) answer({}, reason);
}

std::uint64_t Link::send(Call call) {
  const std::scoped_lock lock(mutex_);
  if (!channel_) throw DeviceLost("the worker could not be started again");
  return send_locked(std::move(call));
}

std::uint64_t Link::send_locked(Call call) {
  const std::uint64_t number = call.message.header.call = ++calls_made_;
  channel_->send(call.message);
  calls_.emplace(number, Sent{std::move(call)});
  return number;
}

void Link::abandon(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto found = calls_.find(number);
  if (found == calls_.end() || !found->second.answer || !channel_) return;
  found->second.is_abandoned = true;
  channel_->send({{.kind = Kind::cancel, .call = number}});
}

void Link::tell(const Message& message) {
  const std::scoped_lock lock(mutex_);
  if (channel_) channel_->send(message);
}

void Link::note_unanswered(std::weak_ptr<void> question) {
  const std::scoped_lock lock(mutex_);
  unanswered_ = std::move(question);
}

bool Link::is_silent() {
  const std::scoped_lock lock(mutex_);
  return !unanswered_.expired();
}

void Link::listen(const runtime::Completion& completion, Time until) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Channel> channel = channel_;
  lock.unlock();
  if (channel) channel->listen([&] { return completion.has_ended(); }, until);
}

// Messages wait in the new channel until a worker takes it, so nothing else needs to know that there is none yet.
void Link::connect() {
  runtime::start_helpers_and_chores();  // A forked child has none yet.
  auto [ours, theirs] = os::socket_pair();
  auto memory = std::make_unique<os::SharedMemory>(Channel::memory_bytes);
  pass_to_worker(card_, theirs, memory->file());
  auto source = std::make_shared<const Channel*>();
  auto channel = std::make_shared<Channel>(Channel::Side::client, std::move(ours), std::move(memory),
                                           [this, source](Message message) { handle(*source, std::move(message)); });
  *source = channel.get();
  os::start_thread("treadle-link", [this, channel] {
    const runtime::ServingScope serving;
    // The rest of a batch's answers are close behind the first.
    channel->serve(std::chrono::microseconds(100));
    reconnect(channel);
  }).detach();
  // Only now, as a channel that no thread reads would hang its callers.
  channel_ = std::move(channel);
  is_greeted_ = false;
  unanswered_.reset();
  arena_.share_through(channel_);
}

void Link::reconnect(const std::shared_ptr<Channel>& ended) {
  constexpr int most_silent_workers = 5;
  std::unique_lock lock(mutex_);
  if (orphans_.erase(ended.get()) != 0) arena_.trim();
  if (channel_ != ended || runtime::is_exiting()) return;
  const bool had_worker = is_greeted_;
  if (had_worker) {
    for (const auto& [model, tenant] : tenants_) tenant->lose_worker();
    for (auto& [number, call] : calls_) note_ending(call);
  }
  silent_workers_ = had_worker ? 0 : silent_workers_ + 1;
  try {
    if (silent_workers_ >= most_silent_workers) throw ModelError("the worker ends as soon as it starts");
    connect();
    resend();
  } catch (const std::exception&) {
    if (channel_) std::exchange(channel_, nullptr)->end();
    silent_workers_ = 0;
    // No later worker will know of these, and so none would release their memory.
    buried_.append_range(calls_ | std::views::values | std::views::as_rvalue);
    calls_.clear();
    for (const auto& [model, tenant] : tenants_) tenant->lose_link(runtime::current_error());
    const auto tenants = tenants_;
    lock.unlock();
    for (const auto& [model, tenant] : tenants) drop(model, runtime::current_error());
  }
}

// A request that is to blame takes two workers with it, so a load is suspected only at the third. Any call is
// suspected in the end, in case it does its harm before it starts.
void Link::note_ending(Sent& call) {
  const runtime::Progress progress = progress_of(call).exchange(runtime::Progress::untouched);
  const bool had_started = progress == runtime::Progress::handed_over || progress == runtime::Progress::running;
  if (++call.endings >= (is_load(call) ? 3 : 6) || had_started) call.message.header.suspect = 1;
}

void Link::resend() {
  std::map<std::uint64_t, std::pair<int, std::uint8_t>> loading;
  std::set<std::uint64_t> to_blame;
  for (const auto& [number, call] : calls_) {
    if (!is_load(call) || !call.answer) continue;
    loading[call.message.header.model] = {call.endings, call.message.header.suspect};
    if (call.is_on_trial) to_blame.insert(call.message.header.model);
  }
  // First, so that the calls are still there to be failed if there is no memory for these.
  std::vector<Call> openings;
  for (const auto& [model, tenant] : tenants_) {
    if (!to_blame.contains(model) && (!tenant->is_broken() || loading.contains(model)))
      openings.push_back(tenant->opening());
  }
  // In the order of their making, which a sequence's steps need.
  std::map<std::uint64_t, Sent> caught(std::move_iterator(calls_.begin()), std::move_iterator(calls_.end()));
  calls_.clear();
  for (Call& opening : openings) {
    const auto [endings, suspect] = loading[opening.message.header.model];
    opening.message.header.suspect = suspect;
    calls_.at(send_locked(std::move(opening))).endings = endings;
  }
  for (auto& [number, call] : caught) {
    const bool has_no_model = to_blame.contains(call.message.header.model);
    // A load that was cut short has been sent afresh.
    if (is_load(call) && !has_no_model) call.answer = nullptr;
    // A bundle's requests stand trial one by one, once it has been told of the loss.
    const bool is_suspect_bundle = call.message.header.callers > 1 && call.message.header.suspect != 0;
    if (!call.answer || call.is_abandoned || call.is_on_trial || has_no_model || is_suspect_bundle) {
      buried_.push_back(std::move(call));
      continue;
    }
    call.spill = {};
    channel_->send(call.message);
    calls_.emplace(number, std::move(call));
  }
}

void Link::handle(const Channel* from, Message message) {
  const Header& header = message.header;
  std::unique_lock lock(mutex_);
  if (from != channel_.get()) return;
  if (header.kind == Kind::hello) return greet(lock, message.text);
  if (header.kind == Kind::wants_slab) return arena_.share_again(header.block.slab);
  if (header.kind == Kind::progress || header.kind == Kind::warning) {
    const auto found = tenants_.find(header.model);
    const std::shared_ptr<Tenant> tenant = found != tenants_.end() ? found->second : nullptr;
    lock.unlock();
    if (tenant) tenant->hear(header.kind, std::move(message.text));
    return;
  }
  const auto found = calls_.find(header.call);
  if (found == calls_.end()) return;
  Sent& call = found->second;
  call.is_on_trial = header.kind == Kind::trying;
  if (call.is_on_trial) return;

  if (header.kind == Kind::done || header.kind == Kind::released) {
    auto ended = calls_.extract(found);
    lock.unlock();
    return finish(std::move(ended.mapped()), std::move(message));
  }
  std::exception_ptr error;
  try {
    if (header.kind == Kind::wants_room) return give_room(call, header.block.bytes);
    error = error_in(message);
  } catch (const std::exception&) {
    error = runtime::current_error();
    channel_->send({{.kind = Kind::cancel, .call = header.call}});
  }
  const auto answer = std::exchange(call.answer, nullptr);
  lock.unlock();
  if (answer) answer({}, error);
}

void Link::finish(Sent call, Message message) {
  if (!call.answer) return;
  std::vector<Tensor> results;
  std::exception_ptr error;
  try {
    if (message.header.kind == Kind::released) throw Cancelled("the request was cancelled");
    results = results_of(call, std::move(message.tensors));
  } catch (const std::exception&) {
    error = runtime::current_error();
  }
  // Before the caller hears, so that its next request finds the memory free.
  call.block = call.spill = {};
  call.answer(std::move(results), error);
}

void Link::greet(std::unique_lock<os::BriefMutex>& lock, const std::string& last_ending) {
  is_greeted_ = true;
  const std::vector<Sent> buried = std::exchange(buried_, {});
  lock.unlock();
  for (const Sent& call : buried) {
    if (!call.answer) continue;
    const char* what = call.is_on_trial && !is_load(call) ? "this request" : "loading the model";
    call.answer({}, std::make_exception_ptr(DeviceLost(fmt::format(
                        "{} brought the worker down, with nothing beside it: {}. The worker has been replaced", what,
                        last_ending.empty() ? "its supervisor ended" : last_ending))));
  }
}

void Link::give_room(Sent& call, std::size_t bytes) {
  if (call.is_abandoned) throw Cancelled("the request was cancelled");
  call.spill = arena_.allocate(bytes);
  channel_->send({{.kind = Kind::more_room, .call = call.message.header.call, .block = call.spill.extent}});
}

std::vector<Tensor> Link::results_of(const Sent& call, std::vector<TensorView> views) {
  const Block& block = call.spill.memory ? call.spill : call.block;
  place_in(block.bytes().subspan(call.spill.memory ? 0 : block_size(call.message.tensors)), views);
  std::vector<Tensor> results;
  results.reserve(views.size());
  for (TensorView& view : views) results.emplace_back(std::move(view), block.memory);
  return results;
}

}  // namespace treadle::worker
