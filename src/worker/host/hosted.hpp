#pragma once

#include <future>
#include <optional>

#include "runtime/completion.hpp"
#include "treadle/model.hpp"
#include "worker/host/latch.hpp"
#include "worker/recipe.hpp"

namespace treadle::worker {

class Worker;

/// A model in the worker, shared by the processes that were forked from the one that loaded it.
/// Safe from any thread.
class Hosted : public std::enable_shared_from_this<Hosted> {
 public:
  /// Once. `ask_for_example` is told the model's inputs, if the recipe says that the client makes an example.
  void load(Worker& worker, Recipe recipe, const std::function<void(Opened)>& ask_for_example) noexcept;
  /// Lets such a load go on; or, given nothing, fail. Only the first call counts.
  void give_example(std::optional<std::vector<Tensor>> example);

  /// A client has opened it.
  void join() noexcept { ++clients_; }
  /// A client has closed it, or gone, and will give no example. Returns whether that was the last.
  [[nodiscard]] bool leave();

  /// Opened by whoever called `load`. What follows is only for tasks that have passed it.
  [[nodiscard]] Latch& loaded() noexcept { return loaded_; }
  /// These two throw what the load did.
  [[nodiscard]] const Model& model() const;
  [[nodiscard]] Opened opened() const;
  [[nodiscard]] std::shared_ptr<runtime::Completion> warm_up(std::vector<Shape> shapes);

  [[nodiscard]] Duration hang_timeout() const noexcept { return hang_timeout_; }
  /// A request has ended, with this error if any. Returns that, or DeviceLost if a fault lies behind it.
  [[nodiscard]] std::exception_ptr note_end(const std::exception_ptr& error) noexcept;
  /// Whether a function that uses CUDA for itself failed only because a graph was being captured beside it.
  [[nodiscard]] bool clashed_with_capture(const std::exception_ptr& error) const;
  /// Why it counts as hung, or empty. For one thread, which calls it every `interval` from any time on.
  [[nodiscard]] std::string check_for_hang(Duration interval);

 private:
  Latch loaded_;
  std::optional<Model> model_;
  std::exception_ptr failure_;
  int card_ = 0;
  Stamps sources_;
  std::promise<std::optional<std::vector<Tensor>>> example_;
  std::atomic<int> clients_{0};
  std::atomic<bool> has_example_{false};

  /// Zero until it has loaded.
  std::atomic<Duration> hang_timeout_{};
  std::atomic<bool> has_progressed_{false};
  Duration stalled_{};
};

}  // namespace treadle::worker
