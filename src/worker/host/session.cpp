#include "worker/host/session.hpp"

#include "runtime/lifetime.hpp"
#include "runtime/service.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

namespace treadle::worker {
namespace {

// The client keeps a suspect's deadline. Here, the suspect must be seen to end before anything else starts.
Time deadline_of(const Header& header) { return header.suspect != 0 ? never : Time(Duration(header.deadline)); }

std::vector<Tensor> copies_of(std::span<const TensorView> views) {
  std::vector<Tensor> copies;
  for (const TensorView& view : views) copies.push_back(Tensor::copy_of(view));
  return copies;
}

}  // namespace

void Session::serve(os::Descriptor socket, const os::Descriptor& memory) {
  channel_ =
      std::make_shared<Channel>(Channel::Side::worker, std::move(socket), std::make_unique<os::SharedMemory>(memory),
                                [this](Message message) { handle(std::move(message)); });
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
  for (const auto& [token, hosted] : std::exchange(models_, {})) hosted->give_example(std::nullopt);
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
  const Call call = is_new ? std::make_shared<Reply>(channel_, header) : take_open(header.call).wanting_room;
  if (!call) return;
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
  const auto self = shared_from_this();
  switch (header.kind) {
    case Kind::example:
      found->second->give_example(copies_of(call->inputs()));
      return answer_once_loaded(call, found->second);
    case Kind::close:
      found->second->give_example(std::nullopt);
      // Closing waits for the card, and the answer says that the memory is free.
      return runtime::chores().post([self, call, closed = std::move(models_.extract(found).mapped())]() mutable {
        closed.reset();
        self->attempt(call, [&] { self->answer(call, {}); });
      });
    default:
      found->second->loaded().run([self, call, hosted = found->second, text = std::move(text)] {
        self->attempt(call, [&] { self->start(call, hosted, text); });
      });
  }
}

void Session::open(const Call& call) {
  Recipe recipe = unpack_recipe(call->inputs());
  const auto [hosted, is_new] = worker_.share(call->header().model);
  models_[call->header().model] = hosted;
  if (!is_new) return answer_once_loaded(call, hosted);
  worker_.quarantine().enter(call->header().suspect != 0, [self = shared_from_this(), call, hosted = hosted, recipe] {
    runtime::chores().post([=] { self->load(call, hosted, recipe); });
  });
}

void Session::load(const Call& call, const Shared& hosted, Recipe recipe) {
  if (call->header().suspect != 0) call->tell(Kind::trying);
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
  // Answered before a suspect leaves, so that it is not blamed for what comes next.
  if (!is_answered) attempt(call, [&] { answer(call, pack(hosted->opened())); });
  hosted->loaded().open();
  worker_.quarantine().leave();
}

void Session::answer_once_loaded(const Call& call, const Shared& hosted) {
  hosted->loaded().run([self = shared_from_this(), call, hosted] {
    self->attempt(call, [&] { self->answer(call, pack(hosted->opened())); });
  });
}

void Session::start(const Call& call, const Shared& hosted, const std::string& text) {
  const Model& model = hosted->model();
  const Header& header = call->header();
  if (header.kind == Kind::report) {
    return runtime::chores().post([self = shared_from_this(), call, model] {
      self->attempt(call, [&] {
        self->answer(call, pack(Report{model.stats(), model.describe(), os::process_number()}));
      });
    });
  }
  worker_.quarantine().enter(header.suspect != 0, [self = shared_from_this(), call, hosted, text] {
    if (call->header().suspect != 0) call->tell(Kind::trying);
    std::shared_ptr<runtime::Completion> completion;
    try {
      if (self->has_ended_) throw Cancelled("the client has gone");
      runtime::Service& service = *hosted->model().state();
      const Kind kind = call->header().kind;
      completion = kind == Kind::step      ? self->step(call, service, text)
                   : kind == Kind::warm_up ? hosted->warm_up(unpack_shapes(call->inputs()))
                                           : self->submit(call, service);
      const std::scoped_lock lock(self->mutex_);
      if (kind == Kind::run) self->open_[call->header().call].completion = completion;
    } catch (...) {
      completion = std::make_shared<runtime::Completion>();
      completion->fail(runtime::current_error());
    }
    if (!completion) {
      call->fail(
          std::make_exception_ptr(DeviceLost("the sequence's state was lost with a worker; reset the sequence")));
      return self->worker_.quarantine().leave();
    }
    completion->on_end([self, call, hosted, ended = completion.get()] { self->end(call, hosted, *ended); });
  });
}

std::shared_ptr<runtime::Completion> Session::submit(const Call& call, runtime::Service& model) {
  runtime::Order order = model.order_for(call->inputs(), {.priority = call->header().priority});
  order.deadline = deadline_of(call->header());
  // It has a place in its client's queue, and waiting for another would hold up that client's other models.
  order.ticket = model.admission().visit();
  if (model.card() != nullptr && call->slab().pin(*model.card())) order.pinned = {{call, call->start()}, call->room()};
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
  stream.next_step = header.step + 1;
  const std::shared_ptr<runtime::Steps> steps = stream.steps;
  lock.unlock();
  if (header.step == 0) steps->reset();
  CallOptions options{.priority = header.priority};
  // Only here is it known whether a late step has changed the state, so even a suspect's deadline is kept here.
  if (const Time deadline{Duration(header.deadline)}; deadline != never)
    options.timeout = std::max(deadline, Time()) - Clock::now();
  return steps->submit(call->inputs(), options);
}

void Session::end(const Call& call, const Shared& hosted, runtime::Completion& completion) {
  std::ignore = take_open(call->header().call);
  if (const std::exception_ptr error = hosted->note_end(completion.error())) {
    worker_.end_if_lost(error);
    call->fail(error);
    return worker_.quarantine().leave();
  }
  if (call->header().suspect == 0) worker_.note_useful();
  std::vector<Tensor> results = std::move(completion.outputs()).release();
  const bool is_quick = call->is_quick(results);
  auto finish = [self = shared_from_this(), call, results = std::move(results)]() mutable {
    self->attempt(call, [&] { self->answer(call, std::move(results)); });
    self->worker_.quarantine().leave();
  };
  is_quick ? finish() : runtime::helpers().post(std::move(finish));
}

void Session::answer(const Call& call, std::vector<Tensor> results) {
  if (!call->take(std::move(results))) {
    const std::scoped_lock lock(mutex_);
    if (!has_ended_) open_[call->header().call].wanting_room = call;
  }
  call->send();
}

void Session::attempt(const Call& call, const std::function<void()>& body) const noexcept {
  try {
    body();
  } catch (...) {
    call->fail(runtime::current_error());
  }
}

Session::Open Session::take_open(std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  auto found = open_.extract(call);
  return found ? std::move(found.mapped()) : Open{};
}

}  // namespace treadle::worker
