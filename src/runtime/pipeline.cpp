#include "runtime/pipeline.hpp"

namespace treadle::runtime {

Pipeline::~Pipeline() {
  if (model_->is_inherited()) return;
  for (const auto& completion : pending_) completion->cancel();
}

void Pipeline::push(Inputs inputs) {
  Order order = model_->order_for(std::move(inputs), options_);
  order.options.streaming = true;
  order.is_mapped = true;
  window_ = model_->appetite(order);
  pending_.push_back(model_->submit(std::move(order)));
}

Outputs Pipeline::pop() {
  const std::shared_ptr<Completion> oldest = std::move(pending_.front());
  pending_.pop_front();
  model_->await(*oldest, {.options = options_, .is_mapped = true});
  return std::move(oldest->outputs());
}

}  // namespace treadle::runtime
