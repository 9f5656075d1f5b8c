#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/pool.hpp"
#include "runtime/card/dispatcher.hpp"

namespace treadle::runtime {

/// How the error of a lost card ends.
inline constexpr std::string_view lost_card_remedy =
    ". Only a new process can use the card again: restart this one, or load models with `isolated`";

/// A copy that the card may still be doing. Its memory is not reused until it has ended, whoever lets go of it.
/// One thread at a time.
struct Transfer {
  device::Handle event;
  std::vector<std::shared_ptr<void>> memory;
  void* stream;
  /// Set by whoever sees that it has ended, which spares asking the card again.
  bool ended = false;
};

/// What all the models on one card share: its staging pools, its copy streams, its dispatcher, and its health.
/// Safe from any thread; lives as long as the process.
class Card {
 public:
  using Opener = std::function<std::unique_ptr<device::Device>(int ordinal)>;

  /// Throws ModelError with the reason where there is no such card, or DeviceLost.
  [[nodiscard]] static Card& get(int ordinal);
  /// Replaces CUDA as the source of cards that are not open yet.
  static void set_opener(Opener opener);

  explicit Card(std::unique_ptr<device::Device> device);

  [[nodiscard]] device::Device& device() const noexcept { return *device_; }
  [[nodiscard]] Dispatcher& dispatcher() noexcept { return dispatcher_; }

  [[nodiscard]] device::Handle allocate(device::Memory memory, std::size_t bytes);
  /// Card memory for results that a user reads on `stream`: it is reused only once that stream has passed its release.
  [[nodiscard]] device::Handle allocate_for_user(std::size_t bytes, void* stream);
  /// Gives unused staging memory back to the system.
  void trim();
  [[nodiscard]] std::size_t staging_bytes() const {
    return pinned_.reserved() + on_card_.reserved() + small_results_.reserved();
  }

  /// Starts copying a block to `memory` from the other kind, on a copy engine.
  [[nodiscard]] std::shared_ptr<Transfer> send(device::Memory memory, const device::Handle& to,
                                               const device::Handle& from, std::size_t bytes);
  /// Stands for all that is on `stream` now, which uses `memory`.
  [[nodiscard]] std::shared_ptr<Transfer> mark(void* stream, std::vector<std::shared_ptr<void>> memory);
  /// Joins finished tensors on this card along `axis`, or packs one given `no_axis`, and waits for that.
  [[nodiscard]] Tensor concatenate(std::span<const TensorView> parts, int axis, Place place);

  /// Names a model in the error of a lost card, if `load` says that it had work then. Until the handle goes.
  [[nodiscard]] device::Handle watch(std::string model, std::function<long()> load);
  /// Asks the card whether it has faulted, and if so notes that, with the first error seen. Returns `fault()`.
  std::exception_ptr check_health() noexcept;
  /// The DeviceLost that every call gets, or null.
  [[nodiscard]] std::exception_ptr fault() const noexcept { return lost_ ? fault_ : nullptr; }
  void throw_if_lost() const;
  /// Runs `use`, and throws `fault()` in place of its error if the card has faulted: a fault shows as any error at
  /// all, and in whichever call comes next.
  template <class Use>
  decltype(auto) explaining_faults(const Use& use) {
    try {
      return use();
    } catch (const std::exception&) {
      check_health();
      throw_if_lost();
      throw;
    }
  }

 private:
  [[nodiscard]] device::Handle allocate_from(device::Pool& pool, std::size_t bytes);
  void release_after(void* stream, device::Handle block, bool may_wait);
  void retire(Transfer* transfer) noexcept;
  void collect_retired();
  void tidy_later(std::vector<device::Handle> unused);

  std::unique_ptr<device::Device> device_;
  int generation_ = os::fork_generation();
  device::Pool pinned_;
  device::Pool on_card_;
  /// For users on the default stream.
  device::Pool small_results_;
  std::atomic<bool> tidying_{false};
  Dispatcher dispatcher_;

  /// Held over a copy and its event, so that the event stands for that copy and no later one.
  os::BriefMutex send_mutex_;
  device::Handle upload_stream_;
  device::Handle download_stream_;

  os::BriefMutex retired_mutex_;
  std::vector<std::unique_ptr<Transfer>> retired_;
  /// Small results that users have let go of, and that no event stands for yet.
  std::vector<device::Handle> let_go_;
  std::atomic<bool> any_retired_{false};

  std::mutex health_mutex_;
  std::map<const void*, std::pair<std::string, std::function<long()>>> watched_;
  std::exception_ptr fault_;
  std::atomic<bool> lost_{false};
};

}  // namespace treadle::runtime
