#include "runtime/trace.hpp"

#include <fmt/format.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <variant>
#include <vector>

#include "os/brief_mutex.hpp"
#include "os/environment.hpp"
#include "os/json_array_file.hpp"
#include "os/process.hpp"
#include "runtime/task_queue.hpp"
#include "treadle/errors.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
static std::uint64_t nvtxRangeStartA(const char* /*name*/) { return 0; }  // NOLINT(readability-identifier-naming)
static void nvtxRangeEnd(std::uint64_t /*range*/) {}                      // NOLINT(readability-identifier-naming)
#endif

namespace treadle::runtime::trace {
namespace {

constexpr const char* variable = "TREADLE_TRACE";
// About the most that a browser opens.
constexpr std::size_t most_file_bytes = std::size_t{512} << 20;
constexpr std::size_t most_unwritten = 1 << 20;
// Perfetto drops a slice that overlaps the last by a nanosecond, and rounds times by more after months of uptime.
constexpr std::chrono::nanoseconds slice_gap{50};

/// When a request arrived, was queued, started, ended and was handed back.
using Moments = std::array<Time, 5>;

double microseconds(Duration duration) { return std::chrono::duration<double, std::micro>(duration).count(); }

}  // namespace

/// Lays a model's events out on tracks, on which they never overlap. `write` is for one thread at a time.
class Tracks {
 public:
  Tracks(std::filesystem::path path, std::string model) : path_(std::move(path)), model_(std::move(model)) {}

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] const std::string& model() const noexcept { return model_; }

  void write(const Run& run, std::string& out) {
    const std::string name =
        run.card < 0 ? fmt::format("cpu lane {:02}", run.lane)
                     : fmt::format("cuda:{} {} lane {:02}", run.card, run.replayed ? "graph" : "plain", run.lane);
    Track& lane = lanes_[name];
    if (lane.number == 0) lane.number = announce(lanes_.size(), name, out);
    Time start = run.started;
    Time end = run.ended;
    const bool is_stamped = run.on_card.began != 0 && run.on_card.ended >= run.on_card.began;
    if (is_stamped) {
      // The card ran it between the launch and the sight of its end, which bounds the gap between the two clocks.
      const Time began{Duration(run.on_card.began)};
      const Time ended{Duration(run.on_card.ended)};
      Duration& gap = clock_gaps_.try_emplace(run.card, Duration::max()).first->second;
      gap = std::min(std::max(gap, run.launched - began), run.ended - ended);
      start = began + gap;
      end = ended + gap;
    }
    start = std::max(start, lane.free);
    lane.free = std::max(start, end);
    slice("batch", lane.number, start, lane.free,
          fmt::format(R"("rows":{},"clock":"{}")", run.rows, is_stamped ? "card" : "host"), out);
  }

  void write(const Moments& moments, std::string& out) {
    auto row = std::ranges::find_if(requests_, [&](const Track& track) { return track.free <= moments.front(); });
    if (row == requests_.end())
      row = requests_.insert(
          row, {announce(most_lanes + requests_.size(), fmt::format("requests {:02}", requests_.size()), out)});
    row->free = moments.back();
    static constexpr std::array steps{"upload", "wait", "run", "return"};
    for (std::size_t i = 0; i < steps.size() && moments[i] != never; ++i) {
      const bool is_last = moments[i + 1] == never;
      slice(is_last ? "dropped" : steps[i], row->number, moments[i], is_last ? moments.back() : moments[i + 1], "",
            out);
    }
  }

 private:
  struct Track {
    int number = 0;
    Time free;
  };

  static constexpr std::size_t most_lanes = 10'000;

  // Viewers sort tracks by number, so each model has a range, with its lanes first.
  static int next_range() {
    static std::atomic<int> models{0};
    return models++ % 20'000 * 100'000;
  }

  int announce(std::size_t position, std::string_view track, std::string& out) const {
    const int number = range_ + static_cast<int>(position);
    const nlohmann::json event{{"ph", "M"},
                               {"name", "thread_name"},
                               {"pid", process_},
                               {"tid", number},
                               {"args", {{"name", fmt::format("{}: {}", model_, track)}}}};
    out += ",\n" + event.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
    return number;
  }

  void slice(const char* name, int track, Time start, Time end, std::string_view details, std::string& out) const {
    fmt::format_to(std::back_inserter(out),
                   ",\n"
                   R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
                   name, process_, track, microseconds(start.time_since_epoch()),
                   microseconds(std::max<Duration>(end - start - slice_gap, {})), details);
  }

  std::filesystem::path path_;
  std::string model_;
  int process_ = getpid();
  int range_ = next_range();
  std::map<std::string, Track> lanes_;
  std::vector<Track> requests_;
  /// By card: the host's clock less the card's.
  std::map<int, Duration> clock_gaps_;
};

namespace {

/// Keeps formatting and writing off the threads that serve. Safe from any thread.
class Recorder {
 public:
  using Event = std::variant<Run, Moments>;

  void add(std::shared_ptr<Tracks> tracks, const Event& event) {
    {
      const std::scoped_lock lock(mutex_);
      if (unwritten_.size() == most_unwritten) return;
      unwritten_.emplace_back(std::move(tracks), event);
      if (unwritten_.size() > 1) return;
    }
    writer_.post([this] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      write(false);
    });
  }

  /// After the `last`, nothing is written, so that exit cannot cut a write short.
  void write(bool last) {
    const std::scoped_lock writing(write_mutex_);
    if (std::exchange(finished_, finished_ || last)) return;
    std::unique_lock lock(mutex_);
    const auto events = std::exchange(unwritten_, {});
    lock.unlock();
    std::map<std::filesystem::path, std::string> texts;
    for (const auto& event : events) {
      if (full_.contains(event.first->path())) continue;
      std::visit([&](const auto& what) { event.first->write(what, texts[event.first->path()]); }, event.second);
    }
    for (const auto& [path, text] : texts) {
      try {
        os::extend_json_array(path, std::string_view(text).substr(2), most_file_bytes);
      } catch (const std::exception& error) {
        full_.insert(path);
        fmt::print(stderr, "treadle: the trace in {} ends here: {}\n", path.string(), error.what());
      }
    }
  }

 private:
  TaskQueue writer_{"treadle-trace", 1};
  os::BriefMutex mutex_;
  std::vector<std::pair<std::shared_ptr<Tracks>, Event>> unwritten_;
  std::mutex write_mutex_;
  std::set<std::filesystem::path> full_;
  bool finished_ = false;
};

Recorder& recorder() { return os::per_process<Recorder>(); }

}  // namespace

bool is_on() { return !os::environment(variable).empty(); }

std::shared_ptr<Tracks> open(const std::string& model) {
  if (!is_on()) return nullptr;
  const std::filesystem::path path = std::filesystem::absolute(os::environment(variable));
  try {
    const auto first =
        fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"treadle"}}}})", getpid());
    os::extend_json_array(path, first, std::numeric_limits<std::size_t>::max());
  } catch (const std::exception& error) {
    throw InvalidInput(
        fmt::format("{} names {}, which cannot take a trace: {}", variable, path.string(), error.what()));
  }
  [[maybe_unused]] static const int registered = std::atexit([] { recorder().write(true); });
  return std::make_shared<Tracks>(path, model);
}

void flush() { recorder().write(false); }

void begin(const Tracks& tracks, Run& run) {
  run.nvtx_range = nvtxRangeStartA(fmt::format("{}: batch on lane {}", tracks.model(), run.lane).c_str());
}

void end(const std::shared_ptr<Tracks>& tracks, const Run& run) {
  nvtxRangeEnd(run.nvtx_range);
  recorder().add(tracks, run);
}

Journey::Journey(std::shared_ptr<Tracks> tracks, Time arrived)
    : tracks_(std::move(tracks)), arrived_(arrived), nvtx_range_(nvtxRangeStartA(tracks_->model().c_str())) {}

Journey::~Journey() {
  nvtxRangeEnd(nvtx_range_);
  // A caller who runs its own request skips the queue, and the threads that note the rest read the clock unevenly.
  Moments moments{arrived_, std::min(queued, started), started, ended, Clock::now()};
  for (std::size_t i = 1; i + 1 < moments.size(); ++i) moments[i] = std::max(moments[i - 1], moments[i]);
  recorder().add(std::move(tracks_), moments);
}

}  // namespace treadle::runtime::trace
