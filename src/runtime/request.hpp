#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/admission.hpp"
#include "runtime/batching.hpp"
#include "runtime/completion.hpp"
#include "runtime/padding.hpp"
#include "schedule/scheduler.hpp"

namespace treadle::runtime {

class Card;
struct Prepared;
struct Request;
struct Transfer;

/// Memory that a worker's client lends for one request: its inputs, laid out as one block, and room for results.
/// Pinned, if the model is on a card.
struct Loan {
  /// Points to the inputs. The client has the memory back once this has gone.
  std::shared_ptr<void> owner;
  std::span<std::byte> room;
};

/// How far a worker has got with a request. Kept in its client's memory, where it outlives a crash.
enum class Progress : std::uint8_t { untouched, handed_over, queued, running };

/// Results up to this size are copied by whichever thread has them. Larger ones go to a helper.
inline constexpr std::size_t quick_bytes = 32 << 10;

/// What a caller asks for, in the caller's own memory. Lives on the caller's thread.
struct Order {
  /// In the model's order, and of its types.
  std::vector<TensorView> inputs;
  CallOptions options;
  Time deadline = never;
  /// The caller waits, so it may run the request, and copies its outputs, itself.
  bool blocking = false;
  /// Lanes may read the caller's memory on the card, as it waits until they have.
  [[nodiscard]] bool lends_inputs() const noexcept { return blocking && deadline == never; }
  /// A trial's: run exactly as given, and not counted.
  bool internal = false;
  /// How many callers' rows it holds.
  std::uint64_t callers = 1;
  /// False where whoever joined those rows counts their requests. The runs count all the same.
  bool is_counted = true;
  /// One of a `map`'s, which may be held for a bundle.
  bool is_mapped = false;
  /// For each input, its owner if it is finished work of ours on the card, which needs no copy. May be empty.
  std::vector<std::shared_ptr<void>> resident;
  /// For each output, whether it stays where the model runs. May be empty.
  std::vector<bool> keep;
  /// A place in the queue that was taken beforehand.
  Admission::Ticket ticket;
  /// Where set, lanes read the inputs where they are, and the results are not copied for the caller.
  Loan pinned;
  std::shared_ptr<std::atomic<Progress>> progress;
  /// Where traced, a caller who waits shares the request's, so that it ends with the call.
  std::shared_ptr<trace::Journey> journey;
};

/// Where the caller's own inputs are, which is where its outputs go.
[[nodiscard]] Place place_of(const Order& order) noexcept;

/// How a request's results become the caller's own. A plain value, valid while its model's state lives.
struct Delivery {
  /// The card whose staging memory the results are in; null if they are in ordinary host memory.
  Card* card = nullptr;
  /// Where the caller's inputs were.
  Place place;
  /// Set where the inputs were padded, from `length`.
  const Padding* padding = nullptr;
  std::int64_t length = 0;
  /// Whether results may stay in staging memory, as the caller lets go of them at once.
  bool as_staged = false;

  [[nodiscard]] Outputs operator()(const Outputs::Specs& specs, std::vector<Tensor> results) const;
};

/// Takes requests whose inputs are staged. Safe from any thread.
class RequestQueue {
 public:
  virtual ~RequestQueue() = default;
  virtual void enqueue(std::unique_ptr<Request> request) = 0;
};

/// An order on its way through one replica. Owned by one thread at a time.
struct Request final : schedule::Job {
  bool begin() override {
    const bool begins = is_rerun ? !is_abandoned() : completion->begin();
    if (begins && progress) *progress = Progress::running;
    return begins;
  }
  [[nodiscard]] bool is_abandoned() const override { return completion->is_claimed(); }
  /// Sets `prepared`, which may be null, and the costs that go with it.
  void use(const Prepared* shape) noexcept;

  /// First, so that it goes last: until then the model stays loaded.
  Admission::Ticket ticket;
  /// Null unless traced.
  std::shared_ptr<trace::Journey> journey;
  std::shared_ptr<Completion> completion;
  Outputs::Specs output_specs;
  Delivery delivery;
  bool caller_delivers = false;
  bool is_streamed = false;
  std::uint64_t callers = 1;
  std::vector<bool> keep;
  Loan pinned;
  std::shared_ptr<std::atomic<Progress>> progress;

  /// Null where it runs alone, exactly as it is.
  const Batching* batching = nullptr;
  const Prepared* prepared = nullptr;
  /// A trial on its inputs might let others like it share a batch.
  bool is_worth_a_trial = false;
  /// It got a NaN in a shared batch on a card. A NaN can cross between rows that no number can, and trials dare not use
  /// one. So `finish` puts it in its `queue` again, to run alone.
  bool is_suspect = false;
  RequestQueue* queue = nullptr;
  bool is_rerun = false;

  /// Packed, padded, and where the lane reads them. `memory` keeps them alive.
  std::vector<TensorView> inputs;
  std::vector<std::shared_ptr<void>> memory;
  /// Work on the card that must end before `inputs`, or later `results`, can be read.
  std::vector<std::shared_ptr<Transfer>> transfers;
  std::vector<Tensor> results;
  /// Where set, lanes write the results that are for the host into `from`, on the card, to be sent on from there.
  struct {
    std::shared_ptr<void> to;
    std::shared_ptr<void> from;
    std::size_t bytes = 0;
  } download;
};

/// The requests of one batch.
using Requests = std::span<const std::unique_ptr<schedule::Job>>;

[[nodiscard]] inline Request& as_request(const std::unique_ptr<schedule::Job>& job) {
  return static_cast<Request&>(*job);
}

/// Ends a request with its results, or with `error`. Never waits: a slow delivery goes to a helper.
void finish(std::unique_ptr<schedule::Job> job, const std::exception_ptr& error = nullptr);
/// Ends what a scheduler dropped: as late, unless it has ended already or there is another `reason`.
void finish_dropped(schedule::Jobs& dropped, const std::exception_ptr& reason = nullptr);
/// These two count and trace a batch, and come in pairs. The caller fills in the rest of the run between them.
[[nodiscard]] trace::Run begin_run(const schedule::Batch& batch, Time now);
void end_run(const schedule::Batch& batch, const trace::Run& run);

/// The exception being handled, as one of Treadle's.
[[nodiscard]] std::exception_ptr current_error();

}  // namespace treadle::runtime
