#include "worker/host/session.hpp"

#include <fmt/format.h>

#include <thread>

#include "runtime/lifetime.hpp"
#include "runtime/service.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

using Role = Quarantine::Role;
using runtime::Progress;

// A suspect must be seen to end before anything else starts, however late that is.
Time deadline_of(const Header& header) { return header.suspect != 0 ? never : Time(Duration(header.deadline)); }

bool is_request(const Header& header) { return header.kind == Kind::run || header.kind == Kind::step; }

std::vector<Tensor> copies_of(std::span<const TensorView> views) {
  std::vector<Tensor> copies;
  for (const TensorView& view : views) copies.push_back(Tensor::copy_of(view));
  return copies;
}

}  // namespace

template <class Body>
void Session::attempt(const Call& call, const Body& body) noexcept {
  try {
    body();
  } catch (...) {
    std::ignore = take_open(call->header().call);
    call->fail(runtime::current_error());
  }
}

void Session::serve(os::Descriptor socket, const os::Descriptor& memory) {
  channel_ =
      std::make_shared<Channel>(Channel::Side::worker, std::move(socket), std::make_unique<os::SharedMemory>(memory),
                                [this](Message message) { handle(std::move(message)); });
  worker_.watch_over(weak_from_this());
  channel_->send({.header = {.kind = Kind::hello}, .text = worker_.supervised().last_ending});
  // A lone caller is back within this, if its model is quick enough for a wake-up to matter.
  channel_->serve(std::chrono::milliseconds(3));

  std::unique_lock lock(mutex_);
  has_ended_ = true;
  const auto open = std::exchange(open_, {});
  const auto streams = std::exchange(streams_, {});
  lock.unlock();
  for (const auto& [number, call] : open) {
    if (call.completion) call.completion->cancel();
  }
  for (const auto& [token, hosted] : std::exchange(models_, {})) std::ignore = hosted->leave();
}

std::string Session::check_for_hang(Duration interval) {
  const std::scoped_lock lock(mutex_);
  for (auto& [number, open] : open_) {
    if (!open.completion || open.call->progress() != Progress::running) continue;
    open.running += interval;
    if (const Duration patience = open.hosted->hang_timeout(); open.running > patience) {
      return fmt::format("{} ran one request for {:g} s, its hang_timeout", open.hosted->model().state()->name(),
                         to_seconds(patience));
    }
  }
  return "";
}

void Session::handle(Message message) {
  const Header& header = message.header;
  if (header.kind == Kind::forget_slab) return slabs_.forget(header.block.slab, *channel_);
  if (header.kind == Kind::end_sequence) {
    std::unique_lock lock(mutex_);
    const auto ended = streams_.extract(header.sequence);
    return lock.unlock();
  }
  if (header.kind == Kind::cancel) {
    if (const Open open = take_open(header.call); open.completion) open.completion->cancel();
    return;
  }
  const bool is_new = header.kind != Kind::more_room;
  // A call reaches the channel by way of this session, and so keeps both alive.
  const Open open =
      is_new ? Open{std::make_shared<Reply>(std::shared_ptr<Channel>(shared_from_this(), channel_.get()), header)}
             : take_open(header.call);
  if (!is_new && !open.wants_room) return;
  const Call& call = open.call;
  attempt(call, [&] {
    call->borrow(slabs_.get(header.block.slab, *channel_), header.block, std::move(message.tensors));
    is_new ? begin(call, std::move(message.text)) : call->send();
  });
}

void Session::begin(const Call& call, std::string text) {
  const Header& header = call->header();
  if (header.kind == Kind::open) return open(call);
  const auto found = models_.find(header.model);
  if (found == models_.end() && header.kind == Kind::close) return answer(call, {});
  if (found == models_.end()) throw DeviceLost("the model could not be loaded into a new worker");
  if (header.kind == Kind::close) return close(call, std::move(models_.extract(found).mapped()));
  const Shared& hosted = found->second;
  if (header.kind == Kind::example) {
    hosted->give_example(copies_of(call->inputs()));
    return answer_once_loaded(call, hosted);
  }
  if (is_request(header)) {
    const std::scoped_lock lock(mutex_);
    open_.try_emplace(header.call, Open{call, hosted});
  }
  hosted->loaded().run(
      [this, call, hosted, text = std::move(text)] { attempt(call, [&] { queue(call, hosted, text); }); });
}

void Session::close(const Call& call, Shared hosted) {
  const bool is_last = hosted->leave();
  // Closing waits for the card, and the answer says that the memory is free.
  runtime::chores().post([this, call, is_last, hosted = std::move(hosted)]() mutable {
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(streams_, [&](const auto& stream) { return stream.second.model == call->header().model; });
    }
    // A thread that has just answered its last request may hold it a moment longer.
    const Time until = Clock::now() + std::chrono::seconds(2);
    while (is_last && hosted.use_count() > 1 && Clock::now() < until)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    hosted.reset();
    attempt(call, [&] { answer(call, {}); });
  });
}

void Session::open(const Call& call) {
  Recipe recipe = unpack_recipe(call->inputs());
  const auto [hosted, is_new] = worker_.share(call->header().model);
  if (std::exchange(models_[call->header().model], hosted) != hosted) hosted->join();
  if (!is_new) return answer_once_loaded(call, hosted);
  const bool is_suspect = call->header().suspect != 0;
  Quarantine& quarantine = worker_.quarantine();
  quarantine.enter(is_suspect ? Role::suspect : Role::free, [=, &quarantine, this, hosted = hosted] {
    if (is_suspect) call->tell(Kind::trying);
    quarantine.count_load(1);
    // A load may take minutes, so other work goes on beside it unless it is the suspect.
    if (!is_suspect) quarantine.leave();
    runtime::chores().post([=, this, &quarantine] {
      load(call, hosted, recipe);
      quarantine.count_load(-1);
      if (is_suspect) quarantine.leave();
    });
  });
}

void Session::load(const Call& call, const Shared& hosted, Recipe recipe) {
  bool is_answered = false;
  const auto relay = [channel = channel_, model = call->header().model](Kind kind) {
    return [=](std::string_view text) {
      channel->send({.header = {.kind = kind, .model = model}, .text = std::string(text)});
    };
  };
  recipe.options.progress = relay(Kind::progress);
  recipe.options.warn = relay(Kind::warning);
  hosted->load(worker_, std::move(recipe), [&](const Opened& so_far) {
    is_answered = true;
    answer(call, pack(so_far));
  });
  if (!is_answered) attempt(call, [&] { answer(call, pack(hosted->opened())); });
  hosted->loaded().open();
}

void Session::answer_once_loaded(const Call& call, const Shared& hosted) {
  hosted->loaded().run([this, call, hosted] { attempt(call, [&] { answer(call, pack(hosted->opened())); }); });
}

void Session::queue(const Call& call, const Shared& hosted, const std::string& text) {
  const Model& model = hosted->model();
  const Header& header = call->header();
  if (header.kind == Kind::report) {
    return runtime::chores().post([this, call, hosted, &model] {
      attempt(call, [&] { answer(call, pack(Report{model.stats(), model.describe()})); });
    });
  }
  const Role role = header.suspect != 0 ? Role::suspect : header.kind == Kind::step ? Role::ordered : Role::free;
  worker_.quarantine().enter(role, [this, call, hosted, text] { start(call, hosted, text); });
}

void Session::start(const Call& call, const Shared& hosted, const std::string& text) {
  const Header& header = call->header();
  std::shared_ptr<runtime::Completion> completion;
  try {
    std::unique_lock lock(mutex_);
    if (has_ended_ || (header.kind == Kind::run && !open_.contains(header.call)))
      throw Cancelled("the request was cancelled");
    lock.unlock();
    if (header.suspect != 0) call->tell(Kind::trying);
    call->progress() = Progress::handed_over;
    runtime::Service& service = *hosted->model().state();
    completion = header.kind == Kind::step      ? step(call, service, text)
                 : header.kind == Kind::warm_up ? hosted->warm_up(unpack_shapes(call->inputs()))
                                                : submit(call, service);
    lock.lock();
    const auto open = open_.find(header.call);
    const bool is_open = open != open_.end() && open->second.call == call;
    if (is_open) open->second.completion = completion;
    lock.unlock();
    // A step that was given up earlier still had to be counted.
    if (!is_open && is_request(header) && completion) completion->cancel();
  } catch (...) {
    completion = std::make_shared<runtime::Completion>();
    completion->fail(runtime::current_error());
  }
  if (!completion) {
    std::ignore = take_open(header.call);
    call->fail(std::make_exception_ptr(DeviceLost("the sequence's state was lost with a worker; reset the sequence")));
    return worker_.quarantine().leave();
  }
  completion->on_end([this, call, hosted, ended = completion.get()] { end(call, hosted, *ended); });
}

std::shared_ptr<runtime::Completion> Session::submit(const Call& call, runtime::Service& model) {
  runtime::Order order = model.order_for(call->inputs(), {.priority = call->header().priority});
  order.deadline = deadline_of(call->header());
  order.callers = call->header().callers;
  // It has a place in its client's queue, and waiting for another would hold up that client's other models.
  order.ticket = model.admission().visit();
  if (model.card() == nullptr || call->slab().pin(*model.card())) order.pinned = {{call, call->start()}, call->room()};
  order.progress = {call, &call->progress()};
  return model.submit(std::move(order));
}

std::shared_ptr<runtime::Completion> Session::step(const Call& call, runtime::Service& model,
                                                   const std::string& sources) {
  const Header& header = call->header();
  std::unique_lock lock(mutex_);
  Stream& stream = streams_[header.sequence];
  if (header.step != 0 && header.step != stream.next_step) {
    stream.next_step = 0;
    return nullptr;
  }
  if (!stream.steps) stream.steps = model.sequence(state_from_text(sources));
  stream.model = header.model;
  stream.next_step = header.step + 1;
  const std::shared_ptr<runtime::Steps> steps = stream.steps;
  lock.unlock();
  if (header.step == 0) steps->reset();
  CallOptions options{.priority = header.priority};
  if (const Time deadline = deadline_of(header); deadline != never)
    options.timeout = std::max(deadline, Time()) - Clock::now();
  return steps->submit(call->inputs(), options);
}

void Session::end(const Call& call, const Shared& hosted, runtime::Completion& completion) {
  const std::exception_ptr error = hosted->note_end(completion.error());
  if (error && call->header().kind == Kind::run && hosted->clashed_with_capture(error) && call->may_try_again()) {
    return runtime::chores().post([this, call, hosted] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      start(call, hosted, "");
    });
  }
  std::ignore = take_open(call->header().call);
  if (error) {
    worker_.end_if_lost(error);
    call->fail(error);
    return worker_.quarantine().leave();
  }
  if (call->header().suspect == 0) worker_.note_useful();
  std::vector<Tensor> results = std::move(completion.outputs()).release();
  const bool is_quick = call->is_quick(results);
  auto finish = [this, call, results = std::move(results)]() mutable {
    attempt(call, [&] { answer(call, std::move(results)); });
    worker_.quarantine().leave();
  };
  is_quick ? finish() : runtime::helpers().post(std::move(finish));
}

void Session::answer(const Call& call, std::vector<Tensor> results) {
  if (!call->take(std::move(results))) {
    const std::scoped_lock lock(mutex_);
    if (!has_ended_) open_[call->header().call] = {.call = call, .wants_room = true};
  }
  call->send();
}

Session::Open Session::take_open(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  auto found = open_.extract(call);
  return found ? std::move(found.mapped()) : Open{};
}

}  // namespace treadle::worker
