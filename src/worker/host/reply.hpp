#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/request.hpp"
#include "worker/host/slabs.hpp"

namespace treadle::worker {

/// One client's call, and the block that came with it. Whatever may still touch the block holds this, as the client
/// gets the block back when it goes. Safe from any thread, but answered by one.
class Reply {
 public:
  Reply(std::shared_ptr<Channel> channel, const Header& header) : channel_(std::move(channel)), header_(header) {}
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;
  ~Reply();

  /// Takes a block for the call, with `inputs` at its start and room after them. Throws InvalidInput.
  void borrow(std::shared_ptr<Slab> slab, const Extent& extent, std::vector<TensorView> inputs);

  [[nodiscard]] const Header& header() const noexcept { return header_; }
  [[nodiscard]] const std::vector<TensorView>& inputs() const noexcept { return inputs_; }
  [[nodiscard]] Slab& slab() const noexcept { return *slab_; }
  [[nodiscard]] std::byte* start() const noexcept { return start_; }
  [[nodiscard]] std::span<std::byte> room() const noexcept { return room_; }
  [[nodiscard]] std::atomic<runtime::Progress>& progress() const noexcept { return *progress_; }

  [[nodiscard]] bool may_try_again() noexcept { return --tries_left_ > 0; }
  void tell(Kind kind, std::string_view text = {}) const;
  void fail(const std::exception_ptr& error) const;
  /// Whether `results` are in the room already, or are few enough to copy on any thread.
  [[nodiscard]] bool is_quick(const std::vector<Tensor>& results) const;
  /// Keeps the results, and says whether they fit. None of them refers to the block afterwards.
  [[nodiscard]] bool take(std::vector<Tensor> results);
  /// Sends the results that it has kept, or asks for room for them.
  void send();

 private:
  [[nodiscard]] bool are_in_place(const std::vector<Tensor>& results) const;

  std::shared_ptr<Channel> channel_;
  Header header_;
  /// Of the call's own block, and of the room that it was given later.
  std::shared_ptr<Slab> slab_;
  std::shared_ptr<Slab> spill_slab_;
  std::vector<TensorView> inputs_;
  std::byte* start_ = nullptr;
  std::span<std::byte> room_;
  std::atomic<runtime::Progress>* progress_ = nullptr;
  std::vector<Tensor> results_;
  int tries_left_ = 50;
  bool is_done_ = false;
};

}  // namespace treadle::worker
