#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "worker/client/link.hpp"
#include "worker/recipe.hpp"

namespace treadle::worker {

/// A model in one card's worker, as one process sees it. Safe from any thread.
class Remote final : public Link::Tenant, public std::enable_shared_from_this<Remote> {
 public:
  Remote(int card, std::uint64_t token, Recipe recipe);

  [[nodiscard]] Link& link() const noexcept { return link_; }
  [[nodiscard]] std::uint64_t token() const noexcept { return token_; }

  /// The first load. The options' functions run on this thread, and the example that they make is left in `options`.
  [[nodiscard]] Opened load(LoadOptions& options, void (*while_waiting)());
  /// Before each use. Has it loaded where this process has not yet, or the last try is long enough ago.
  /// Throws DeviceLost while it cannot be loaded again.
  void prepare();
  /// Whether it can answer now. Waits only in a forked child that is asking for the first time.
  [[nodiscard]] bool is_ready();
  /// What the worker last said, if it says nothing within a moment, or still owes any model such an answer.
  [[nodiscard]] Report report();
  /// The worker's, or 0 while the model is in none.
  [[nodiscard]] int process() const noexcept { return state_ == State::ready ? process_.load() : 0; }
  void warm_up(const std::vector<Shape>& shapes, void (*while_waiting)());
  void close();

  /// How much room the results of inputs of this size are likely to need.
  [[nodiscard]] std::size_t room_for(std::size_t input_bytes) const noexcept;
  void note_results(std::size_t input_bytes, std::size_t result_bytes) noexcept;

  /// Counts in `burden` for as long as it is held.
  [[nodiscard]] const std::shared_ptr<void>& presence() const noexcept { return presence_; }
  [[nodiscard]] long burden() const noexcept { return presence_.use_count() + (state_ == State::ready ? 0 : 1L << 32); }

 private:
  enum class State { unopened, loading, ready, broken };

  [[nodiscard]] bool is_broken() const noexcept override { return state_ == State::broken; }
  void lose_worker() override;
  void lose_link(const std::exception_ptr& error) override { settle({}, error); }
  void hear(Kind kind, std::string text) override;
  [[nodiscard]] Call opening() override;

  [[nodiscard]] Call call_with(Kind kind, const std::vector<Tensor>& inputs) const;
  [[nodiscard]] Call loading_call(Kind kind, const std::vector<Tensor>& inputs);
  [[nodiscard]] std::vector<Tensor> ask(Kind kind, const std::vector<Tensor>& inputs, Time deadline,
                                        void (*while_waiting)());
  void settle(const std::vector<Tensor>& results, const std::exception_ptr& error) noexcept;

  Link& link_;
  std::uint64_t token_;
  std::shared_ptr<void> presence_ = std::make_shared<char>();
  /// By the number of bits in the inputs' size.
  std::array<std::atomic<std::size_t>, 65> rooms_{};
  std::atomic<int> process_{0};
  std::atomic<State> state_{State::unopened};

  std::mutex opening_mutex_;
  std::mutex mutex_;
  /// An opening has been made, and not answered.
  bool is_opening_ = false;
  std::condition_variable changed_;
  Recipe recipe_;
  std::optional<Opened> opened_;
  /// For the first load only.
  std::optional<std::deque<std::pair<Kind, std::string>>> notices_;
  std::exception_ptr failure_;
  int failures_ = 0;
  Time next_try_;
  Report last_report_;
  /// What workers that have ended had counted.
  Stats carried_;
};

/// Adds what another worker counted, apart from its requests. Of the two means, the larger is kept.
void add(Stats& total, const Stats& part) noexcept;

}  // namespace treadle::worker
