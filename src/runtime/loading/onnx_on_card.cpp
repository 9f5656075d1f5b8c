#include "runtime/loading/onnx_on_card.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <thread>

#include "backend/cache.hpp"
#include "backend/onnxruntime/session.hpp"
#include "backend/tensorrt/engine.hpp"
#include "core/layout.hpp"
#include "os/environment.hpp"
#include "runtime/card/card_replica.hpp"
#include "runtime/loading/plan_check.hpp"
#include "runtime/loading/sources.hpp"
#include "runtime/tuning/patterns.hpp"

namespace treadle::runtime {
namespace {

using backend::ModelFile;

/// Says every few seconds that a slow step is still going. One thread.
class Heartbeat {
 public:
  Heartbeat(const LoadOptions& options, std::string step) {
    if (!options.progress) return;
    options.progress(step);
    thread_ = os::start_thread("treadle-beat", [this, &options, step = std::move(step)] {
      try {
        for (int seconds = 5; !done_.wait_for(std::chrono::seconds(5)); seconds += 5)
          options.progress(fmt::format("{} ({} s)", step, seconds));
      } catch (...) {
        return;  // The loading thread meets the same at its next report.
      }
    });
  }
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  ~Heartbeat() {
    done_.set();
    if (thread_.joinable()) thread_.join();
  }

 private:
  os::Flag done_;
  std::thread thread_;
};

/// One load of an ONNX file onto cards. A cache entry is a line of JSON, with what the plan does not keep of the file,
/// and then the plan. One thread.
class Conversion {
 public:
  Conversion(const std::string& name, const ModelFile& onnx, std::shared_ptr<backend::trt::Library> library,
             const LoadOptions& options)
      : name_(name), onnx_(onnx), library_(std::move(library)), options_(options), cache_(options.cache) {
    key_ = fmt::format("1 {} {} half={} rows={}", onnx.fingerprint(), library_->version(), half(), options.max_batch);
    for (const auto& [input, range] : options.shapes) {
      key_ += fmt::format(" {:?}{}{}{}", input, to_text(range.min), to_text(range.opt), to_text(range.max));
    }
  }

  Model open(const std::vector<int>& cards) {
    std::vector<std::unique_ptr<Replica>> replicas;
    replicas.reserve(cards.size());
    for (const int ordinal : cards) replicas.push_back(replica_on(Card::get(ordinal)));
    return open_replicas(name_, std::move(replicas), options_, "", [&](ModelState& state) {
      for (const auto& [key, entry] : built_) {
        if (options_.verify) check_plan(*reference_, state.tuner().subject(*entry.replica), state.options());
        cache_.store("plan", key, entry.content);
      }
      reference_.reset();
    });
  }

  /// Of the last card that was opened.
  [[nodiscard]] ModelFile take_plan() { return std::move(plan_); }
  /// Neither checked nor cached.
  [[nodiscard]] ModelFile build_without_card() { return plan_in(build_entry()); }

 private:
  struct Built {
    std::string content;
    Replica* replica;
  };

  [[nodiscard]] bool half() const { return options_.precision == "fp16"; }

  std::unique_ptr<Replica> replica_on(Card& card) {
    // A plan that was never checked must not pass for one that was; the other way round will do.
    const auto key_if = [&](bool checked) {
      return fmt::format("{} {} checked={}", key_, card.device().name(), checked);
    };
    const std::string key = key_if(options_.verify);
    if (const auto found = built_.find(key); found != built_.end()) return load_entry(card, found->second.content);
    std::optional<std::string> cached = cache_.find("plan", key);
    if (!cached && !options_.verify) cached = cache_.find("plan", key_if(true));
    try {
      if (cached) return load_entry(card, *cached);
    } catch (const ModelError&) {
      if (options_.progress) options_.progress("the cached plan no longer loads");
    }
    const device::Handle current = card.device().make_current();
    std::string entry = build_entry();
    std::unique_ptr<Replica> replica = load_entry(card, entry);
    require_same_tensors(replica->facts().signature);
    built_[key] = {std::move(entry), replica.get()};
    return replica;
  }

  std::string build_entry() {
    if (!reference_) reference_ = backend::ort::open_session(onnx_.path);
    const Signature& signature = reference_->facts().signature;
    // A slip in the options must not wait for a build, which may take minutes.
    fit_options(signature, options_);
    const auto ranges = plan_ranges(signature, options_);
    Signature narrowed = signature;
    narrowed.profiles = Signature::of(signature.inputs, signature.outputs, ranges).profiles;
    std::ignore = guess_patterns(narrowed, options_);
    nlohmann::json header{{"metadata", reference_->facts().metadata}, {"order", nlohmann::json::array()}};
    for (const auto* specs : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& spec : *specs) header["order"].push_back(spec.name);
    }
    const Heartbeat heartbeat(options_, fmt::format("building a plan with {}", library_->version()));
    try {
      return header.dump() + '\n' + library_->build(onnx_.path, ranges, half());
    } catch (const ModelError& error) {
      throw Unbuildable(fmt::format("{} cannot build it: {}", library_->version(), error.what()));
    }
  }

  [[nodiscard]] static ModelFile plan_in(const std::string& entry) {
    const std::size_t line_end = entry.find('\n');
    const auto header = nlohmann::json::parse(entry.substr(0, line_end));
    return {.bytes = entry.substr(line_end + 1), .metadata = header.at("metadata"), .order = header.at("order")};
  }

  [[nodiscard]] std::unique_ptr<Replica> load_entry(Card& card, const std::string& entry) {
    plan_ = plan_in(entry);
    const auto loader = [&](device::Budget& budget) {
      return backend::trt::load_plan(library_, plan_, options_, budget);
    };
    return make_card_replica(card, loader, name_, options_);
  }

  // TensorRT narrows some types and drops unused inputs, and callers must not have to know.
  void require_same_tensors(const Signature& built) const {
    const Signature& wanted = reference_->facts().signature;
    const auto same = [](const TensorSpec& a, const TensorSpec& b) { return a.name == b.name && a.dtype == b.dtype; };
    if (!std::ranges::equal(built.inputs, wanted.inputs, same) ||
        !std::ranges::equal(built.outputs, wanted.outputs, same)) {
      throw Unbuildable(fmt::format("{} changes the names or types of its inputs or outputs", library_->version()));
    }
  }

  const std::string& name_;
  const ModelFile& onnx_;
  std::shared_ptr<backend::trt::Library> library_;
  LoadOptions options_;
  backend::Cache cache_;
  std::string key_;
  std::unique_ptr<backend::HostEngine> reference_;
  ModelFile plan_;
  /// New plans by key, to be cached once checked.
  std::map<std::string, Built> built_;
};

}  // namespace

Model open_onnx_on_cards(const std::string& name, const ModelFile& onnx,
                         const std::shared_ptr<backend::trt::Library>& library, const std::vector<int>& cards,
                         const LoadOptions& options) {
  return Conversion(name, onnx, library, options).open(cards);
}

ModelFile build_plan(const std::filesystem::path& path, const LoadOptions& options) {
  // The plan is loaded only to be checked.
  LoadOptions plain = options;
  plain.batch = plain.graphs = false;
  plain.pad.clear();
  return guarded_load(path.string(), [&] {
    const Placement placement(plain);
    const ModelFile onnx = read_model(path);
    if (onnx.format != ModelFile::Format::onnx) throw InvalidInput("it is a plan already; give its ONNX file");
    if (placement.cards.empty()) throw InvalidInput("a plan is built for a card, and the device is 'cpu'");
    const std::string name = path.filename();
    Conversion conversion(name, onnx, backend::trt::find_library(), plain);
    if (!placement.automatic || os::has_nvidia_card()) {
      conversion.open({placement.cards.front()}).close();
      return conversion.take_plan();
    }
    if (plain.verify)
      throw ModelError(
          "there is no NVIDIA card to check a plan on; TensorRT-RTX can build one without, if `verify` is off");
    return conversion.build_without_card();
  });
}

}  // namespace treadle::runtime
