#include "runtime/pipeline.hpp"

#include <algorithm>

#include "treadle/errors.hpp"

namespace treadle::runtime {

Pipeline::Pipeline(std::shared_ptr<Service> model, const CallOptions& options, Duration quick_gap)
    : model_(std::move(model)),
      specs_(std::make_shared<const std::vector<TensorSpec>>(model_->facts().signature.outputs)),
      options_(options),
      quick_gap_(quick_gap) {
  options_.streaming = true;
}

Pipeline::~Pipeline() {
  if (model_->is_inherited()) return;
  for (const Sent& sent : sent_) {
    if (sent.completion) sent.completion->cancel();
  }
}

void Pipeline::push(Inputs inputs) {
  Order order = model_->order_for(std::move(inputs), options_);
  if (!hold(order)) {
    window_ = model_->appetite(order);
    sent_.push_back({model_->submit(std::move(order))});
  }
  ++items_;
}

Outputs Pipeline::pop() {
  if (sent_.empty()) send_held();
  Sent& oldest = sent_.front();
  const std::size_t member = oldest.taken++;
  --items_;
  if (oldest.bundle && oldest.taken < oldest.bundle->size()) return take_member(oldest, member);
  Sent spent = std::move(oldest);
  sent_.pop_front();
  if (spent.bundle) return take_member(spent, member);
  model_->await(*spent.completion, {.options = options_});
  return std::move(spent.completion->outputs());
}

bool Pipeline::come_quickly() {
  constexpr int enough = 256;
  const Time now = Clock::now();
  const bool is_late = now - counting_since_ > enough * quick_gap_;
  if (is_late || ++counted_ == enough) {
    come_quickly_ = !is_late;
    counting_since_ = now;
    counted_ = 0;
  }
  return come_quickly_;
}

bool Pipeline::hold(const Order& order) {
  const bool may_wait = come_quickly() && order.deadline == never && options_.wait;
  const std::int64_t rows = may_wait ? Bundle::rows_if_small(order.inputs) : 0;
  if (held_ && (rows == 0 || held_->rows() + rows > most_held_rows_ || !held_->matches(order.inputs))) send_held();
  if (rows == 0) return false;
  if (held_) {
    held_->add(order.inputs);
    return true;
  }
  // A third of the window at most, so that the model has work while the next bundle fills.
  window_ = model_->appetite(order);
  const auto a_third = static_cast<std::int64_t>(window_ / 3);
  most_held_rows_ = std::min({Bundle::enough_rows, a_third, model_->most_bundled_rows(order)});
  if (most_held_rows_ < 2 * rows) return false;
  Bundle fresh(order.inputs, most_held_rows_);
  fresh.add(order.inputs);
  held_ = std::move(fresh);
  return true;
}

void Pipeline::send_held() {
  Sent& sent = sent_.emplace_back();
  sent.bundle.swap(held_);
  try {
    Order order = model_->order_for(sent.bundle->inputs(), options_);
    order.callers = sent.bundle->size();
    order.is_counted = false;
    sent.completion = model_->submit(std::move(order));
  } catch (const Error&) {
    return;  // Its items each meet the error in their turn.
  }
}

void Pipeline::await_bundle(Sent& sent) {
  std::shared_ptr<Completion> completion = std::move(sent.completion);
  if (!completion) return;
  model_->await(*completion, {.options = options_});
  try {
    const Outputs& results = completion->outputs();
    sent.bundle->check(model_->batching(), std::vector<TensorView>(results.begin(), results.end()));
  } catch (const Error&) {
    return;
  }
  if (Counters* counters = completion->counters()) {
    counters->accepted += sent.bundle->size();
    counters->ended += sent.bundle->size();
  }
  sent.completion = std::move(completion);
}

Outputs Pipeline::take_member(Sent& sent, std::size_t member) {
  if (member == 0) await_bundle(sent);
  if (!sent.completion) return model_->call(model_->order_for(sent.bundle->inputs_of(member), options_));
  const Outputs& results = sent.completion->outputs();
  std::vector<Tensor> own;
  own.reserve(results.size());
  // Copies, or one result that is kept would keep them all.
  for (const Tensor& result : results) own.push_back(Tensor::copy_of(sent.bundle->part_of(result, member)));
  return {specs_, std::move(own)};
}

}  // namespace treadle::runtime
