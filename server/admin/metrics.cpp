#include "admin/metrics.hpp"

#include <fmt/format.h>

#include <map>

#include "admin/cards.hpp"

namespace treadle::server {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : value) text += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return text + '"';
}

// Prometheus's text format, in which each family's samples stand together.
class Page {
 public:
  void counter(const std::string& name, std::string_view help, std::string_view labels, double value) {
    sample(family(name, "counter", help), name, labels, value);
  }

  void gauge(const std::string& name, std::string_view help, std::string_view labels, double value) {
    sample(family(name, "gauge", help), name, labels, value);
  }

  /// `counts` has one more than `bounds`, for what passes them all.
  void histogram(const std::string& name, std::string_view help, std::string_view labels,
                 const std::vector<double>& bounds, const std::vector<double>& counts, double sum) {
    std::string& text = family(name, "histogram", help);
    double total = 0;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const std::string bound = i < bounds.size() ? fmt::to_string(bounds[i]) : "+Inf";
      sample(text, name + "_bucket", fmt::format("{},{}", labels, label("le", bound)), total += counts[i]);
    }
    sample(text, name + "_sum", labels, sum);
    sample(text, name + "_count", labels, total);
  }

  [[nodiscard]] std::string text() const {
    std::string all;
    for (const auto& [name, text] : families_) all += text;
    return all;
  }

 private:
  std::string& family(const std::string& name, std::string_view type, std::string_view help) {
    std::string& text = families_[name];
    if (text.empty()) text = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    return text;
  }

  static void sample(std::string& text, std::string_view name, std::string_view labels, double value) {
    text += fmt::format("{}{{{}}} {}\n", name, labels, value);
  }

  std::map<std::string, std::string> families_;
};

void add_model(Page& page, const ServedModel& served) {
  const Figures figures = figures_of(served);
  const Stats& stats = figures.stats;
  const Tally& tally = served.tally;
  const std::string labels = label("model", served.name) + ',' + label("version", served.version);
  page.counter("nv_inference_request_success", "Requests answered", labels, figures.successes);
  for (std::size_t i = 0; i < Tally::reasons.size(); ++i) {
    page.counter("nv_inference_request_failure", "Requests that failed",
                 labels + ',' + label("reason", Tally::reasons[i]), tally.failures[i]);
  }
  page.counter("nv_inference_count", "Rows in the requests answered", labels, tally.rows);
  page.counter("nv_inference_exec_count", "Batches run", labels, stats.batches);
  page.gauge("nv_inference_pending_request_count", "Requests waiting or running", labels, stats.pending);
  for (const auto& [stage, seconds] : {std::pair{"request", figures.request_seconds},
                                       {"queue", stats.queue_seconds},
                                       {"compute_input", 0.0},
                                       {"compute_infer", figures.compute_seconds},
                                       {"compute_output", 0.0}}) {
    page.counter(fmt::format("nv_inference_{}_duration_us", stage), "Microseconds, summed over requests", labels,
                 std::round(seconds * 1e6));
  }
  std::vector<double> bounds(Tally::bounds.begin(), Tally::bounds.end());
  for (double& bound : bounds) bound /= 1e6;
  page.histogram("treadle_request_seconds", "From a request's arrival to its answer", labels, bounds,
                 {tally.latencies.begin(), tally.latencies.end()}, figures.request_seconds);
  page.histogram("treadle_batch_rows", "Rows in a batch", labels, {1, 2, 4, 8, 16, 32, 64, 128},
                 {stats.batch_sizes.begin(), stats.batch_sizes.end()}, stats.rows);
  page.counter("treadle_worker_restarts_total", "Times that the model's worker was replaced", labels, stats.restarts);
  page.gauge("treadle_model_ready", "Whether the model can answer", labels, served.model.healthy());
  page.gauge("treadle_model_card_bytes", "The model's memory on its cards", labels, stats.card_bytes);
}

}  // namespace

Figures figures_of(const ServedModel& served) {
  Figures figures{served.model.stats(), Tally::sum(served.tally.latencies), served.tally.success_ns / 1e9};
  // Each request spent its whole batch's run in it. Adding only what is new keeps the total from ever falling.
  const Stats& stats = figures.stats;
  const double mean_run = stats.batches == 0 ? 0 : stats.run_seconds / stats.batches;
  const std::uint64_t newly = figures.successes - std::exchange(served.reported.successes, figures.successes);
  const std::uint64_t batches = stats.batches - std::exchange(served.reported.batches, stats.batches);
  const double seconds = stats.run_seconds - std::exchange(served.reported.run_seconds, stats.run_seconds);
  served.reported.compute_seconds += newly * (batches > 0 && seconds > 0 ? seconds / batches : mean_run);
  figures.compute_seconds = served.reported.compute_seconds;
  return figures;
}

std::string prometheus_text(const std::vector<Served>& models) {
  Page page;
  for (const Served& served : models) add_model(page, *served);
  for (const CardReading& card : read_cards()) {
    const std::string labels = label("gpu_uuid", card.uuid);
    page.gauge("nv_gpu_utilization", "The share of time that the card is busy", labels, card.utilization);
    page.gauge("nv_gpu_power_usage", "Watts", labels, card.watts);
    page.gauge("nv_gpu_memory_used_bytes", "By all processes", labels, card.used_bytes);
    page.gauge("nv_gpu_memory_total_bytes", "The card's memory", labels, card.total_bytes);
  }
  return page.text();
}

}  // namespace treadle::server
