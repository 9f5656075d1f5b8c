#include "vision/detector_service.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "backend/model_file.hpp"
#include "backend/onnxruntime/session.hpp"
#include "os/environment.hpp"
#include "runtime/deadlines.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/loading/load.hpp"
#include "runtime/loading/open.hpp"
#include "treadle/errors.hpp"
#include "vision/documents.hpp"
#include "vision/geometry.hpp"
#include "vision/on_card.hpp"
#include "vision/station.hpp"

namespace treadle::vision {
namespace {

using runtime::Card;
using runtime::Completion;
using runtime::Order;

Recipe recipe_for(runtime::Service& model, const DetectorOptions& options) {
  Recipe recipe(model.facts().signature, model.facts().metadata, options);
  const Tensor zeros(recipe.format.dtype, recipe.input_shape());
  std::memset(zeros.data(), 0, zeros.bytes());
  // Only a model whose batch is fixed at several rows needs them made up for it, and so counts this run.
  const bool runs_as_it_is = model.facts().signature.profile_for(std::span(&zeros.view(), 1)).has_value();
  try {
    recipe.learn(model.call({.inputs = {zeros}, .internal = runs_as_it_is}).release());
  } catch (const ModelError& error) {
    const auto [width, height] = recipe.resizing.size;
    const bool is_odd = options.size && (width % 32 != 0 || height % 32 != 0);
    throw ModelError(fmt::format("as '{}' at {}x{}{}: {}", recipe.family.name, width, height,
                                 is_odd ? " (most detectors need each side of size to be a multiple of 32)" : "",
                                 error.what()));
  }
  if (model.card() != nullptr) model.warm_up({zeros.shape()});
  return recipe;
}

backend::Facts facts_for(const Recipe& recipe, const runtime::Service& model) {
  Signature signature =
      Signature::of({{"picture", DType::uint8, {-1}}}, {{"boxes", DType::float32, {-1, 4}},
                                                        {"scores", DType::float32, {-1}},
                                                        {"labels", DType::int32, {-1}},
                                                        {"keypoints", DType::float32, {-1, recipe.keypoints, 2}}});
  signature.any_rank = {0};
  const std::string device = model.card() != nullptr ? fmt::format("cuda:{}", model.card()->device().ordinal()) : "cpu";
  return {std::move(signature), model.facts().backend, to_metadata(recipe, device)};
}

class DetectorService final : public runtime::Service {
 public:
  DetectorService(Model model, const DetectorOptions& options, const LoadOptions& load)
      : Service(model.state()->name()),
        model_(std::move(model)),
        recipe_(recipe_for(*model_.state(), options)),
        facts_(facts_for(recipe_, *model_.state())),
        output_specs_(std::make_shared<const std::vector<TensorSpec>>(facts_.signature.outputs)),
        admission_(make_admission(name(), load.max_queue)) {
    if (card() == nullptr) {
      stations_.emplace_back(*model_.state(), recipe_, nullptr);
      return;
    }
    for (const int ordinal : runtime::Placement(load).cards) {
      Card& on = Card::get(ordinal);
      stations_.emplace_back(*model_.state(), recipe_, &on);
      jpeg_decoder_ = jpeg_decoder_of(on);
      // Loading the kernels may wait for the whole card, which no request should.
      std::ignore = pictures::decode(view(std::array<std::uint8_t, 1>{}, {1, 1}), ordinal);
    }
  }

  [[nodiscard]] const backend::Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] Card* card() const noexcept override { return model_.state()->card(); }
  [[nodiscard]] runtime::Admission& admission() const override { return *admission_; }
  [[nodiscard]] bool runs_users_code() const noexcept override { return model_.state()->runs_users_code(); }

  std::shared_ptr<Completion> submit(Order order) override {
    std::shared_ptr<Completion> completion = start(order);
    runtime::expire_at(order.deadline, completion);
    return completion;
  }

  Outputs call(Order order) override {
    order.blocking = true;
    const std::shared_ptr<Completion> completion = start(order);
    await(*completion, order);
    return std::move(completion->outputs());
  }

  // A wait is for a lane that is at work on the CPU, or behind many others, so spinning would gain little.
  void await(Completion& completion, const Order& order) override {
    completion.await(order.deadline, order.options.while_waiting, false);
  }

  [[nodiscard]] std::size_t appetite(const Order& order) const override {
    const std::size_t lanes = stations_.size() * stations_.front().size();
    return std::min(card() != nullptr ? lanes + lanes / 2 : lanes, affordable(order));
  }

  // Pictures of every size come to the one shape that the load prepared.
  void warm_up(const std::vector<Shape>& /*shapes*/) override {}

  [[nodiscard]] std::string describe() const override {
    std::string text = model_.describe();
    const std::size_t classes = recipe_.names.size();
    return text.insert(text.find('\n'),
                       fmt::format("\n  detector  {} at {}x{}, {} class{}; score {}, overlap {}\n  JPEGs     {}",
                                   recipe_.family.name, recipe_.resizing.size.width, recipe_.resizing.size.height,
                                   classes, classes == 1 ? "" : "es", recipe_.score, recipe_.overlap, jpeg_decoder_));
  }

  [[nodiscard]] Stats stats() const override {
    Stats stats = model_.stats();
    stats.requests = counters_->ended;
    stats.failures = counters_->failures;
    stats.pending = counters_->accepted - stats.requests;
    stats.queue_seconds += to_seconds(Duration(counters_->queue_nanoseconds));
    return stats;
  }

  [[nodiscard]] bool healthy() const override { return !admission_->is_closed() && model_.healthy(); }

 private:
  void drop(const std::exception_ptr& reason) override {
    for (Station& station : stations_) station.lanes().drop_queued(reason);
  }

  void release() override {
    for (Station& station : stations_) station.lanes().release();
    model_.close();
  }

  Station& station_for(const Place& picture) {
    Station* best = nullptr;
    const auto burden = [](const Station& station) {
      return std::pair{station.card() != nullptr && station.card()->fault(), station.load()};
    };
    for (Station& station : stations_) {
      if (picture.on_card() && (station.card() == nullptr || station.card()->device().ordinal() != picture.card))
        continue;
      if (best == nullptr || burden(station) < burden(*best)) best = &station;
    }
    if (best != nullptr) return *best;
    throw InvalidInput(fmt::format("the picture is on cuda:{}, and {} runs on {}; move it there", picture.card, name(),
                                   card() == nullptr ? "the CPU" : "another card"));
  }

  // A small file may hold a vast picture, so the queue counts the pixels too.
  [[nodiscard]] std::size_t weight_of(const TensorView& picture) const {
    if (is_encoded(picture)) {
      const pictures::Size size = PictureFile(picture, recipe_.max_pixels).header().size;
      return picture.bytes() + static_cast<std::size_t>(size.width) * size.height;
    }
    if (!picture.place.on_card()) return picture.bytes();
    return TensorView{.dtype = recipe_.format.dtype, .shape = recipe_.input_shape()}.bytes();
  }

  std::shared_ptr<Completion> start(Order& order) {
    // The request may end, and the detector be closed, while this thread is still handing it over.
    const runtime::Admission::Ticket visit =
        order.ticket && !runtime::is_exiting() ? order.ticket.companion() : admission_->visit();
    const TensorView& picture = order.inputs.front();
    const std::size_t weight = weight_of(picture);
    Station& station = station_for(picture.place);
    auto request = std::make_unique<runtime::Request>();
    request->ticket = order.ticket
                          ? std::move(order.ticket)
                          : admission_->enter(weight, order.options, order.deadline, [this] { drop(nullptr); });
    std::shared_ptr<Completion> completion = request->completion = std::make_shared<Completion>(counters_);
    request->output_specs = output_specs_;
    request->most_rows = 0;
    request->priority = order.options.priority;
    request->deadline = order.deadline;
    request->arrival = Clock::now();
    try {
      station.accept(request, order);
    } catch (const std::exception&) {
      completion->fail(runtime::current_error());
      throw;
    }
    return completion;
  }

  Model model_;
  Recipe recipe_;
  backend::Facts facts_;
  Outputs::Specs output_specs_;
  std::shared_ptr<runtime::Counters> counters_ = std::make_shared<runtime::Counters>();
  std::shared_ptr<runtime::Admission> admission_;
  std::string jpeg_decoder_ = "libjpeg-turbo on the CPU";
  std::deque<Station> stations_;
};

// A plan is built for a range of shapes, so where ONNX leaves the size open, it is chosen before the load.
// This also refuses what is no detector before a build that may take minutes.
void choose_shapes(const std::filesystem::path& path, const DetectorOptions& options, LoadOptions& load) {
  const runtime::Placement placement(load);
  if (placement.cards.empty() || (placement.automatic && !os::has_nvidia_card())) return;
  if (!load.shapes.empty() || backend::ModelFile::read(path).format != backend::ModelFile::Format::onnx) return;
  const std::unique_ptr<backend::HostEngine> session = backend::ort::open_session(path);
  const Signature& signature = session->facts().signature;
  const Recipe recipe(signature, session->facts().metadata, options);
  const TensorSpec& input = signature.inputs.front();
  if (!std::ranges::contains(input.shape, -1)) return;
  const auto shape = [&](std::int64_t rows) {
    return recipe.input_shape(input.shape[0] == -1 ? rows : input.shape[0]);
  };
  // One row unless asked: pictures fill a card on lanes alone, and TensorRT-RTX ran YuNet 17 times slower given a
  // range.
  const std::int64_t most_rows = std::max<std::int64_t>(1, load.max_batch);
  load.shapes[input.name] = {shape(1), shape((most_rows + 1) / 2), shape(most_rows)};
}

}  // namespace

Model make_detector(const Model& model, const DetectorOptions& options, const LoadOptions& load) {
  return runtime::guarded_load(model.state()->name(), [&] {
    return Model(runtime::manage(std::make_unique<DetectorService>(model, options, load)));
  });
}

Model load_detector(const std::filesystem::path& path, const DetectorOptions& options, const LoadOptions& load) {
  LoadOptions inner = load;
  inner.max_queue = 0;
  // Only so that its errors name the file, and exit waits for it.
  runtime::guarded_load(path.string(), [&] { choose_shapes(path, options, inner); });
  return make_detector(runtime::load_here(path, inner), options, load);
}

}  // namespace treadle::vision
