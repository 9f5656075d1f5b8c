#include "ceiling.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/layout.hpp"
#include "terminal.hpp"

namespace treadle::cli {
namespace {

struct TrialBatch {
  std::vector<Tensor> inputs;
  /// How many requests it is worth.
  double requests = 1;
};

// Smallest first.
std::vector<TrialBatch> batches_to_try(const runtime::ModelState& model, const std::vector<Tensor>& request) {
  const runtime::Tactics& tactics = model.tuner().tactics();
  std::vector<TensorView> row = runtime::views_of(request);
  const std::int64_t rows = tactics.batching ? tactics.batching->rows_in(row) : 0;
  if (rows == 0) return {{request}};
  const std::vector<int>& axes = tactics.batching->input_axes;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (axes[i] != no_axis) row[i] = slice(row[i], axes[i], 0, 1);
  }
  std::set<std::int64_t> sizes;
  for (const std::int64_t wanted : {rows, tactics.most_rows / 4, tactics.most_rows / 2, tactics.most_rows}) {
    sizes.insert(
        tactics.batching->size_for(model.facts().signature, row, tactics.merge ? std::max(rows, wanted) : rows));
  }
  std::vector<TrialBatch> batches;
  batches.reserve(sizes.size());
  for (const std::array<std::span<const TensorView>, 1> parts{row}; const std::int64_t size : sizes)
    batches.push_back({runtime::stack(parts, axes, size), static_cast<double>(size) / static_cast<double>(rows)});
  return batches;
}

}  // namespace

std::optional<Ceiling> find_ceiling(BareEngine& engine, const runtime::ModelState& model,
                                    const std::vector<Tensor>& request, double seconds) {
  constexpr int most_streams = 16;
  constexpr double worthwhile = 1.05;
  const std::vector<TrialBatch> batches = batches_to_try(model, request);
  Ceiling ceiling;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    show_progress("the ceiling", i, batches.size());
    const auto& [inputs, requests] = batches[i];
    if (!model.facts().signature.profile_for(runtime::views_of(inputs))) continue;
    double last = 0;
    for (int streams = 1; streams <= most_streams; streams *= 2) {
      const std::optional<double> runs = engine.rate(inputs, streams, seconds);
      if (!runs) break;
      const double rate = *runs * requests;
      if (i == 0) ceiling.unbatched[streams] = rate;
      if (rate > ceiling.rate) ceiling = {rate, requests, streams, ceiling.unbatched};
      // The smallest batch is cheap to try, and on the CPU can gain after a step that did not.
      if (i > 0 && rate < worthwhile * last) break;
      last = rate;
    }
  }
  return ceiling.unbatched.empty() ? std::nullopt : std::optional(ceiling);
}

}  // namespace treadle::cli
