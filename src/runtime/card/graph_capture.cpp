#include "runtime/card/graph_capture.hpp"

#include <algorithm>
#include <tuple>

#include "core/layout.hpp"
#include "runtime/lifetime.hpp"
#include "treadle/errors.hpp"

namespace treadle::runtime {
namespace {

// Whether the model takes requests that the graphs of one shape cannot serve.
bool takes_other_shapes(const Signature& signature, const Batching* batching) {
  for (std::size_t input = 0; input < signature.inputs.size(); ++input) {
    const bool has_rows = batching != nullptr && batching->input_axes[input] != no_axis;
    const Shape& shape = signature.inputs[input].shape;
    const int for_rows = has_rows && shape[batching->input_axes[input]] == -1 ? 1 : 0;
    if (std::ranges::count(shape, -1) > for_rows || signature.is_shape_tensor(input)) return true;
  }
  return false;
}

}  // namespace

/// One shape's graphs in the making. Unless they are taken, they go, and so do the lanes made for them. One thread.
class GraphCapture::Attempt {
 public:
  /// It adds no optional lane that would bring all the model's graphs past `most_bytes`.
  Attempt(GraphCapture& owner, const Preparation& preparation, const Rehearsal& rehearsal, CardLanes& lanes,
          std::size_t most_bytes)
      : owner_(owner), rehearsal_(rehearsal), lanes_(lanes), most_bytes_(most_bytes) {
    graphs_->key = preparation.key;
    graphs_->outputs = with_rows(views_of(preparation.samples.answer(0)), {}, 1);
    graphs_->result_bytes = total_bytes(graphs_->outputs);
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() {
    if (graphs_) forget();
  }

  /// Where memory runs out, it settles for fewer lanes, and then for smaller batches.
  const Graphs& calibrate(std::vector<std::int64_t> sizes, int most_lanes) {
    const auto measured = [&](std::int64_t rows, int lanes) { return measure(rows, lanes); };
    const auto settled = [&](const schedule::Costs::Size& size) { keep_only(size.rows, size.lanes()); };
    for (int most = owner_.all_lanes_ ? static_cast<int>(lanes_.size()) : most_lanes;;) {
      try {
        // A few lanes at least, in case other work on the card spoils the measurements.
        graphs_->costs =
            schedule::calibrate(sizes, owner_.all_lanes_ ? most : std::min(most, 4), most, measured, settled);
        return *graphs_;
      } catch (const OutOfMemory&) {
        const int tried = std::exchange(lanes_tried_, 0);
        if (tried <= 1 && sizes.size() == 1) throw;
        forget();
        if (tried > 1) {
          most = (tried + 1) / 2;
          graphs_->is_rationed = true;
        } else {
          sizes.pop_back();
        }
      }
    }
  }

  [[nodiscard]] std::unique_ptr<Graphs> take() { return std::move(graphs_); }

 private:
  std::optional<double> measure(std::int64_t rows, int count) {
    if (is_exiting()) throw Closed("the process is exiting");
    auto& recordings = graphs_->recordings[rows];
    for (std::size_t lane = recordings.size(); std::cmp_less(lane, count); ++lane) {
      const bool is_optional = !owner_.all_lanes_ && lane >= lanes_in_use_;
      if (is_optional && !can_afford(lane, rows)) {
        graphs_->is_rationed = true;
        return std::nullopt;
      }
      lanes_tried_ = std::max(lanes_tried_, static_cast<int>(lane) + 1);
      recordings.push_back(record(lane, rows));
    }
    return rehearsal_.time(*graphs_, lanes_, rows, count);
  }

  // A lane's first graph needs an arena. Sizes are recorded from the largest down, and the arenas shrink with them.
  [[nodiscard]] bool can_afford(std::size_t lane, std::int64_t rows) const {
    const bool has_context = owner_.shares_contexts() && !owner_.contexts_[lane].expired();
    const std::size_t bytes = bytes_a_row_ * rows + (has_context ? 0 : owner_.model_.engine.context_bytes());
    return lane == 0 ||
           (owner_.model_.budget.earmarked() + bytes <= most_bytes_ && owner_.allowance_.covers(lane, bytes));
  }

  CardLane::Recording record(std::size_t lane, std::int64_t rows) {
    const device::Budget& budget = owner_.model_.budget;
    if (!lanes_[lane]) {
      lanes_[lane] = std::make_unique<CardLane>(owner_.model_);
      fresh_lanes_.push_back(lane);
    }
    std::shared_ptr<backend::Context> context = owner_.shares_contexts() ? owner_.contexts_[lane].lock() : nullptr;
    const std::size_t before = budget.earmarked() + (context ? 0 : owner_.model_.engine.context_bytes());
    if (!context) owner_.contexts_[lane] = context = lanes_[lane]->make_context(owner_.way_ != Way::shared_and_general);
    CardLane::Recording recording =
        lanes_[lane]->record(std::move(context), rehearsal_.make_batch(rows, 0, false), rows);
    if (lane >= lanes_in_use_) bytes_a_row_ = (std::max(budget.earmarked(), before) - before) / rows;
    return recording;
  }

  // Drops the graphs of a size's last step in lanes if that did not pay, and lanes made only for them, whose arenas
  // would be larger than they need.
  void keep_only(std::int64_t rows, int count) {
    auto& recordings = graphs_->recordings.at(rows);
    while (std::cmp_greater(recordings.size(), count)) recordings.pop_back();
    lanes_in_use_ = recordings.size();
    forget_lanes_from(lanes_in_use_);
  }

  void forget() {
    graphs_->recordings.clear();
    lanes_in_use_ = 0;
    forget_lanes_from(0);
  }

  void forget_lanes_from(std::size_t first) {
    for (; !fresh_lanes_.empty() && fresh_lanes_.back() >= first; fresh_lanes_.pop_back())
      lanes_[fresh_lanes_.back()].reset();
  }

  GraphCapture& owner_;
  const Rehearsal& rehearsal_;
  CardLanes& lanes_;
  std::size_t most_bytes_;
  /// The lanes made here, rising.
  std::vector<std::size_t> fresh_lanes_;
  /// By the sizes settled so far. A smaller size has at least as many.
  std::size_t lanes_in_use_ = 0;
  int lanes_tried_ = 0;
  /// What the last lane's first graph took, apart from its context.
  std::size_t bytes_a_row_ = 0;
  std::unique_ptr<Graphs> graphs_ = std::make_unique<Graphs>();
};

std::unique_ptr<Graphs> GraphCapture::capture(const Preparation& preparation, CardLanes& lanes) {
  const ServingScope serving;  // Freeing a model on this thread would spoil a capture.
  const device::Handle current = model_.card.device().make_current();
  const std::size_t for_graphs = allowance_.for_graphs();
  const device::Handle earmarking = model_.budget.earmark(for_graphs);
  // Lanes that this shape could do without leave half of the rest to later shapes.
  const std::size_t rest = for_graphs - std::min(for_graphs, model_.budget.earmarked());
  const std::size_t most_bytes =
      for_graphs - (takes_other_shapes(model_.signature, preparation.batching) ? rest / 2 : 0);
  contexts_.resize(lanes.size());
  // A shape that gets no graphs changes nothing for later ones.
  const auto before = std::pair{way_, contexts_};
  try {
    return try_each_way(preparation, lanes, most_bytes);
  } catch (...) {
    std::tie(way_, contexts_) = before;
    throw;
  }
}

std::unique_ptr<Graphs> GraphCapture::try_each_way(const Preparation& preparation, CardLanes& lanes,
                                                   std::size_t most_bytes) {
  const Rehearsal rehearsal(model_, preparation.samples, preparation.batching);
  while (true) {
    Attempt attempt(*this, preparation, rehearsal, lanes, most_bytes);
    bool right = false;
    try {
      right = rehearsal.answers_rightly(attempt.calibrate(preparation.sizes, preparation.most_lanes), lanes);
    } catch (...) {
      model_.card.throw_if_lost();
      recheck_earlier(lanes);
      throw;
    }
    const std::size_t earlier = earlier_.size();
    recheck_earlier(lanes);
    const bool has_disturbed = earlier_.size() < earlier;
    if (right) {
      std::unique_ptr<Graphs> graphs = attempt.take();
      earlier_.push_back({graphs.get(), preparation.samples, preparation.batching});
      if (has_disturbed) way_ = Way::apart;
      if (!shares_contexts()) earlier_.clear();
      return graphs;
    }
    if (way_ == Way::apart) throw ModelError("a replay did not give the answers of a plain run");
    way_ = way_ == Way::shared ? Way::shared_and_general : Way::apart;
    std::ranges::fill(contexts_, std::weak_ptr<backend::Context>());
  }
}

bool GraphCapture::is_worth_keeping() const {
  constexpr std::size_t most_sizes = 40;
  constexpr std::size_t most_bytes = std::size_t{64} << 20;
  std::size_t sizes = 0;
  std::size_t bytes = 0;
  for (const auto& [graphs, samples, batching] : earlier_) {
    sizes += graphs->recordings.size();
    bytes += samples.size() * (block_size(samples.request(0)) + block_size(samples.answer(0)));
  }
  return sizes < most_sizes && bytes < most_bytes;
}

void GraphCapture::recheck_earlier(CardLanes& lanes) {
  const std::shared_ptr<void> free_withdrawn(nullptr, [&](void*) {
    for (const Captured& each : earlier_) {
      if (each.graphs->withdrawn) each.graphs->recordings.clear();
    }
    std::erase_if(earlier_, [](const Captured& each) { return each.graphs->recordings.empty(); });
  });
  for (const Captured& each : earlier_) each.graphs->withdrawn = true;
  for (const auto& [graphs, samples, batching] : earlier_)
    graphs->withdrawn = !Rehearsal(model_, samples, batching).answers_rightly(*graphs, lanes);
}

}  // namespace treadle::runtime
