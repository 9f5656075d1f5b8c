#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "backend/engine.hpp"
#include "runtime/card/card.hpp"
#include "runtime/lane_pool.hpp"
#include "runtime/tuning/census.hpp"

namespace treadle::runtime {

/// A model on a card, as its lanes see it. Safe from any thread.
struct CardModel {
  Card& card;
  backend::CardEngine& engine;
  device::Budget& budget;
  const Signature& signature;
  /// Of the batches that ran without graphs.
  Census& census;
};

/// One stream of batches on the card: gather the rows, run the model, scatter the results. It has one set of buffers
/// and one arena for all its batch sizes. One thread at a time, except that any may ask about a batch by its number.
class CardLane final : public BlockingLane {
 public:
  /// Where one batch's tensors lie, and the tables that its gather and scatter read.
  struct Stage {
    const Batching* batching = nullptr;
    std::int64_t size = 1;
    device::Handle input_memory;
    std::vector<TensorView> inputs;
    std::vector<TensorView> outputs;
    device::Handle tables;
    device::Handle fetched_table;
    std::uint32_t gather_segments = 0;
    std::uint32_t scatter_segments = 0;
  };

  /// A captured batch of one size. Must go before its lane does, with its card current.
  struct Recording {
    Stage stage;
    std::shared_ptr<backend::Context> context;

    device::Handle graph;
  };

  explicit CardLane(const CardModel& model);
  ~CardLane() override;

  /// Runs a batch of any shape, and waits for it.
  void run(Requests requests) override;
  [[nodiscard]] trace::CardTimes last_card_times() const noexcept override { return card_times(started_); }

  /// A context to record with. The card must be current.
  [[nodiscard]] std::shared_ptr<backend::Context> make_context(bool specialised) {
    return executor_->make_context({.specialised = specialised, .for_graphs = true});
  }
  /// Runs these requests once, as a batch of `size`, and then captures that batch.
  /// Throws ModelError where it cannot be captured.
  [[nodiscard]] Recording record(std::shared_ptr<backend::Context> context, Requests requests, std::int64_t size);
  /// Starts a batch, whose results must be staged already, and returns its number. At most `mailbox_slots` may be in
  /// flight.
  std::uint32_t launch(const Recording& recording, Requests requests);
  [[nodiscard]] bool has_ended(std::uint32_t batch) const noexcept;
  /// Of a batch that has ended, until its mailbox slot is used again. Zeros unless the lane is traced.
  [[nodiscard]] trace::CardTimes card_times(std::uint32_t batch) const noexcept;
  /// Likewise: marks the requests that got a NaN while sharing it.
  static void mark_suspects(const Stage& stage, std::uint32_t batch, Requests requests) noexcept;
  /// Waits for all that was started. Throws DeviceLost.
  void drain();

 private:
  [[nodiscard]] Stage lay_out_batch(const Request& first, const Batching* batching, std::int64_t size);
  [[nodiscard]] backend::Context& plain_context(bool specialised);
  [[nodiscard]] bool has_room_for_own_kernels() const;
  /// Whether this shape keeps coming, and the kernels compiled for it have answered as the general ones do.
  [[nodiscard]] bool deserves_own_kernels(Stage& stage, Requests requests);
  void run_plainly(backend::Context& context, Stage& stage, Requests requests);
  void choose_stream(Requests requests);
  void begin_batch(const Stage& stage, Requests requests);
  void fill_scatter(const Stage& stage, Requests requests) const;
  void gather(const Stage& stage);
  void scatter(const Stage& stage);
  [[nodiscard]] device::RowMove row_move(const Stage& stage, std::uint32_t first_segment, void* ended) const;
  [[nodiscard]] static device::Segment* table_of(const Stage& stage, std::uint32_t batch) noexcept;

  CardModel model_;
  device::Device& device_;
  /// By urgency, made at first use.
  std::array<device::Handle, device::most_urgency + 1> streams_;
  void* stream_;
  device::Handle counters_;
  device::Handle ended_;
  /// Null unless traced.
  device::Handle stamps_;
  std::uint32_t started_ = 0;
  device::GrowingBuffer input_memory_;
  std::unique_ptr<backend::Executor> executor_;
  /// For plain runs: of any shape, and of common ones.
  std::array<std::unique_ptr<backend::Context>, 2> contexts_;
};

}  // namespace treadle::runtime
