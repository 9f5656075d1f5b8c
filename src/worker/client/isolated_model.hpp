#pragma once

#include "runtime/bundler.hpp"
#include "runtime/service.hpp"
#include "worker/client/remote.hpp"

namespace treadle::worker {

/// A model that runs in a worker for each of its cards. It survives a fork: each process makes its own connections at
/// first use, and the worker knows the model by a token that they share. Safe from any thread.
class IsolatedModel final : public runtime::Service {
 public:
  /// `cards` holds -1 for the CPU.
  IsolatedModel(const std::filesystem::path& path, Recipe recipe, std::vector<int> cards);
  /// Once, before any other use. The functions of `options` run on this thread.
  void load(LoadOptions options, void (*while_waiting)());

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return opened_.facts; }
  [[nodiscard]] runtime::Card* card() const noexcept override { return nullptr; }
  [[nodiscard]] runtime::Admission& admission() const override { return *here().admission; }
  [[nodiscard]] bool is_inherited() const noexcept override { return false; }

  [[nodiscard]] std::shared_ptr<runtime::Completion> submit(runtime::Order order) override;
  [[nodiscard]] Outputs call(runtime::Order order) override;
  [[nodiscard]] std::size_t appetite(const runtime::Order& order) const override;
  [[nodiscard]] std::shared_ptr<runtime::Steps> sequence(const std::map<std::string, std::string>& state) override;
  void warm_up(const std::vector<Shape>& shapes) override;

  [[nodiscard]] std::string describe() const override;
  [[nodiscard]] Stats stats() const override;
  [[nodiscard]] bool healthy() const override;

  /// The one with the least to do, of those that are ready.
  [[nodiscard]] const std::shared_ptr<Remote>& choose_remote() const;
  [[nodiscard]] runtime::Admission::Ticket reserve(const runtime::Order& order);
  /// Sends an order that has its ticket. `how` gives the call's header and text, and `owner` is kept until it ends.
  /// A `blocking` order's outputs are left in shared memory.
  [[nodiscard]] std::shared_ptr<runtime::Completion> send(Remote& remote, runtime::Order& order, Message how,
                                                          Outputs::Specs outputs,
                                                          std::shared_ptr<void> owner = nullptr);
  /// Waits for a `blocking` order, and copies its outputs.
  [[nodiscard]] Outputs collect(Remote& remote, runtime::Completion& completion, const runtime::Order& order,
                                const Outputs::Specs& outputs);

 private:
  /// What each process has of its own.
  struct Here {
    std::shared_ptr<runtime::Admission> admission;
    std::vector<std::shared_ptr<Remote>> remotes;
    std::shared_ptr<runtime::Counters> counters = std::make_shared<runtime::Counters>();
    std::atomic<bool> is_adopted{false};
    /// Whether the last caller's wait was short enough to spin through.
    std::atomic<bool> answers_quickly{true};
  };

  [[nodiscard]] Here& here() const;
  [[nodiscard]] runtime::Bundler& bundler();
  void admit(runtime::Order& order);
  void drop(const std::exception_ptr& reason) override;
  void release() override;

  /// Open, so that the model can be loaded again after its file has been renamed or removed.
  os::Descriptor file_;
  std::vector<int> cards_;
  std::uint64_t token_;
  /// These three are constant once `load` has returned.
  Recipe recipe_;
  Opened opened_;
  Outputs::Specs output_specs_;
  /// A child forked after the close must find it closed.
  std::atomic<bool> is_closed_{false};
  mutable os::PerProcess<Here> here_;
  os::PerProcess<runtime::Bundler> bundler_;
};

}  // namespace treadle::worker
