#include "runtime/card/card_replica.hpp"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <ranges>

#include "core/layout.hpp"
#include "runtime/card/backlog.hpp"
#include "runtime/card/graph_capture.hpp"
#include "runtime/card/staging.hpp"
#include "runtime/routing.hpp"
#include "runtime/tuning/samples.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

constexpr int most_graph_lanes = 16;
// Each of these keeps a thread busy with launches, and more of them only fight over the driver.
constexpr int plain_lanes = 4;

class CardReplica final : public Replica, Dispatcher::Client, RequestQueue {
 public:
  CardReplica(Card& card, const backend::CardLoader& loader, const std::string& name, const LoadOptions& options)
      : card_(card),
        card_name_(card.device().name()),
        wants_graphs_(options.graphs),
        lanes_given_(options.lanes > 0),
        budget_(card.device(), options.memory_limit),
        engine_(load_engine(loader)),
        allowance_(budget_),
        facts_(engine_->facts()),
        kernel_order_(engine_->kernel_order()),
        model_{card, *engine_, budget_, facts_.signature, census_},
        plain_(
            lanes_given_ ? options.lanes : plain_lanes, [this] { return make_lane(); },
            [this](int more) { return has_room_for_plain_lanes(more); }),
        graph_lanes_(card, lanes_given_ ? options.lanes : most_graph_lanes),
        watched_(card.watch(name, [this] { return load(); })) {
    try {
      card.dispatcher().add(*this);
    } catch (const Error&) {
      CardReplica::release();  // With the card current.
      throw;
    }
  }

  CardReplica(const CardReplica&) = delete;
  CardReplica& operator=(const CardReplica&) = delete;
  ~CardReplica() override { release(); }

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] Card* card() const noexcept override { return &card_; }
  [[nodiscard]] bool runs_users_code() const noexcept override { return false; }
  [[nodiscard]] int batch_lanes() const noexcept override { return plain_.size(); }

  void accept(std::unique_ptr<Request>& request, const Order& order) override {
    card_.throw_if_lost();
    request->queue = this;
    card_.explaining_faults([&] {
      const Traffic traffic = traffic_for(*request);
      PinnedInputs inputs = stage_inputs(card_, order, traffic, *request);
      if (const auto* graphs = static_cast<const Graphs*>(request->prepared)) {
        const auto axes = request->batching != nullptr ? request->batching->output_axes : std::span<const int>();
        stage_results(card_, with_rows(graphs->outputs, axes, request->rows), *request);
      }
      backlog_.add(request, std::move(inputs), traffic);
    });
  }

  void drop_queued(const std::exception_ptr& reason) override {
    // From the back, or those behind would move up into the places just emptied.
    schedule::Jobs dropped = backlog_.take(!reason);
    if (reason) dropped.append_range(std::views::as_rvalue(arriving_.take_all()));
    plain_.drop_queued(reason);
    graph_lanes_.drop_queued(reason);
    finish_dropped(dropped, reason);
  }

  bool prepare(const Preparation& preparation) override {
    if (!wants_graphs_) return true;
    plain_.trim();
    std::string failure;
    try {
      const std::shared_ptr<void> resume(nullptr, [&](void*) { graph_lanes_.resume(); });
      if (!capture_) capture_.emplace(model_, allowance_, lanes_given_);
      std::unique_ptr<Graphs> graphs =
          card_.explaining_faults([&] { return capture_->capture(preparation, graph_lanes_.lend()); });
      graphs->description = fmt::format("{}: {}{}", preparation.samples.describe(), describe_costs(graphs->costs),
                                        graphs->is_rationed ? why_lanes_are_few() : "");
      graphs_.push_back(graphs.get());
      publish(std::move(graphs));
      const std::scoped_lock lock(failure_mutex_);
      failures_.erase(preparation.key);
      return true;
    } catch (const ModelError& error) {
      failure = error.what();
    } catch (const OutOfMemory& error) {
      failure = error.what();
    }
    const std::scoped_lock lock(failure_mutex_);
    failures_[preparation.key] = fmt::format("none for {}, which runs without: {}", preparation.samples.describe(),
                                             failure.substr(0, failure.find('\n')));
    return true;
  }

  void settle() override {
    if (capture_ && !capture_->is_worth_keeping()) capture_.reset();
    plain_.trim();
    card_.trim();
    const device::Handle current = card_.device().make_current();
    engine_->settle();
  }

  void release() override {
    if (!engine_) return;
    card_.dispatcher().remove(*this);
    capture_.reset();
    plain_.release();
    const device::Handle current = card_.device().make_current();
    auto& lanes = graph_lanes_.lend();
    for (Graphs* graphs : graphs_) graphs->recordings.clear();
    lanes.clear();
    engine_.reset();
    card_.trim();
  }

  [[nodiscard]] std::string describe() const override {
    std::string text = fmt::format("  device    cuda:{} ({}), holding {}\n", card_.device().ordinal(), card_name_,
                                   size_text(budget_.used()));
    if (kernel_order_ == device::KernelOrder::strict)
      text += "  kernels   in strict order, which this back end needs here; that slows shapes without graphs\n";
    int graph_lanes = 0;
    std::string graphs;
    for (const Prepared* shape = prepared(); shape != nullptr; shape = shape->older) {
      if (!shape->withdrawn) {
        graph_lanes = std::max(graph_lanes, shape->costs.sizes.front().lanes());
        graphs += fmt::format("  graphs    {}\n", shape->description);
      } else if (find_prepared(shape->key) == nullptr) {
        graphs += fmt::format("  graphs    withdrawn, as they failed a later check: {}\n", shape->description);
      }
    }
    const std::scoped_lock lock(failure_mutex_);
    for (const auto& [key, failure] : failures_) graphs += fmt::format("  graphs    {}\n", failure);
    if (graphs.empty())
      graphs =
          wants_graphs_ ? "  graphs    none, as no shape is known yet; see warm_up\n" : "  graphs    off, as asked\n";
    return text +
           fmt::format("  lanes     {} for graphs, and up to {} for other shapes\n", graph_lanes, plain_.size()) +
           graphs;
  }

  void add_memory_to(Stats& stats) const override {
    stats.card_bytes += budget_.used();
    stats.staging_bytes += card_.staging_bytes();
  }

 private:
  std::unique_ptr<backend::CardEngine> load_engine(const backend::CardLoader& loader) {
    const device::Handle current = card_.device().make_current();
    return card_.explaining_faults([&] { return loader(budget_); });
  }

  std::unique_ptr<CardLane> make_lane() {
    return card_.explaining_faults([&] { return std::make_unique<CardLane>(model_); });
  }

  [[nodiscard]] std::string_view why_lanes_are_few() const {
    if (budget_.limit() != 0) return "; lanes held back to leave memory; see `lanes` and `memory_limit`";
    return lanes_given_ ? "; lanes held back, as the card is full"
                        : "; lanes held back to leave memory, which `lanes` overrides";
  }

  // Lanes that a limit has no room for would take each other's contexts.
  [[nodiscard]] bool has_room_for_plain_lanes(int more) const {
    return budget_.left() / more >= engine_->context_bytes();
  }

  [[nodiscard]] Traffic traffic_for(const Request& request) const {
    // An urgent request does not queue for a copy engine behind other models' transfers.
    if (request.priority > 0 && load() == 1) return Traffic::none;
    return load() > 4 ? Traffic::heavy : Traffic::light;
  }

  void enqueue(std::unique_ptr<Request> request) override {
    if (const std::exception_ptr fault = card_.fault()) return finish(std::move(request), fault);
    if (request->prepared != nullptr && graph_lanes_.add(request)) return;
    request->use(nullptr);
    // A context takes far longer over a change of shape than over most runs.
    if (request->key.empty()) {
      request->key = shape_key(facts_.signature, request->inputs, nullptr);
      request->runs_in_series = true;
    }
    plain_.add(std::move(request));
  }

  Dispatcher::Activity poll(Time now) override {
    return std::max({backlog_.poll(), arriving_.poll(), graph_lanes_.poll(now)});
  }

  Card& card_;
  std::string card_name_;
  bool wants_graphs_;
  bool lanes_given_;
  device::Budget budget_;
  std::unique_ptr<backend::CardEngine> engine_;
  Allowance allowance_;
  backend::Facts facts_;
  device::KernelOrder kernel_order_;
  Census census_;
  CardModel model_;
  LanePool plain_;
  GraphLanes graph_lanes_;
  std::vector<Graphs*> graphs_;
  device::Handle watched_;

  Waitlist arriving_{card_, [this](std::unique_ptr<Request> request) { enqueue(std::move(request)); }};
  // The caller's stream may be far behind. Until it gets there the request joins no batch, and so holds up nobody.
  Backlog backlog_{card_, facts_.signature, budget_, [this](std::unique_ptr<Request> request) {
                     request->transfers.empty() ? enqueue(std::move(request)) : arriving_.add(std::move(request));
                   }};
  std::optional<GraphCapture> capture_;

  mutable std::mutex failure_mutex_;
  /// By key, why each shape that has no graphs has none.
  std::map<std::string, std::string> failures_;
};

}  // namespace

std::unique_ptr<Replica> make_card_replica(Card& card, const backend::CardLoader& loader, const std::string& name,
                                           const LoadOptions& options) {
  return std::make_unique<CardReplica>(card, loader, name, options);
}

}  // namespace treadle::runtime
