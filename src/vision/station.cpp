#include "vision/station.hpp"

#include <algorithm>
#include <thread>

#include "core/layout.hpp"
#include "treadle/errors.hpp"
#include "vision/geometry.hpp"
#include "vision/on_card.hpp"
#include "vision/search.hpp"

namespace treadle::vision {
namespace {

using runtime::Request;

// Enough to fill the JPEG hardware's batches and the model's at once.
constexpr int lanes_on_a_card = 64;

// Fills the model's input, wherever both are. On a card, that is queued on the input's stream.
void prepare_input(const Recipe& recipe, const TensorView& pixels, const Tensor& input, runtime::Card* card) {
  const Warp warp = resizing_warp(pixels_of(pixels), recipe.resizing);
  Target target = target_for(recipe.format, recipe.resizing.size);
  target.data = input.data();
  card != nullptr ? warp_on_card(*card, std::span(&warp, 1), target, input.place().stream) : warp_on_host(warp, target);
}

// The deadline stays with the request, as the model would copy an input that it might have to outlive.
std::vector<Tensor> run_model(runtime::Service& model, const TensorView& input, const Request& request) {
  if (request.is_abandoned()) throw Cancelled("nobody is waiting for the request any more");
  runtime::Order order{.inputs = {input}, .options = {.priority = request.priority}};
  if (input.place.on_card()) order.keep.assign(model.facts().signature.outputs.size(), true);
  return model.call(std::move(order)).release();
}

std::vector<Tensor> as_outputs(std::span<const float> results, int keypoints) {
  const std::size_t width = 6 + 2 * keypoints;
  const auto count = static_cast<std::int64_t>(results.size() / width);
  std::vector<Tensor> outputs{Tensor(DType::float32, {count, 4}), Tensor(DType::float32, {count}),
                              Tensor(DType::int32, {count}), Tensor(DType::float32, {count, keypoints, 2})};
  for (std::int64_t i = 0; i < count; ++i) {
    const std::span result = results.subspan(i * width, width);
    std::ranges::copy(result.first(4), static_cast<float*>(outputs[0].data()) + 4 * i);
    static_cast<float*>(outputs[1].data())[i] = result[4];
    static_cast<std::int32_t*>(outputs[2].data())[i] = static_cast<std::int32_t>(result[5]);
    std::ranges::copy(result.subspan(6), static_cast<float*>(outputs[3].data()) + 2 * i * keypoints);
  }
  return outputs;
}

}  // namespace

class Station::HostLane final : public runtime::BlockingLane {
 public:
  explicit HostLane(Station& station)
      : station_(station), recipe_(station.recipe_), input_(recipe_.format.dtype, recipe_.input_shape()) {}

  void run(runtime::Requests requests) override {
    const Time start = Clock::now();
    Request& request = runtime::as_request(requests.front());
    const pictures::Size size = prepare(request.inputs.front());
    const std::vector<Tensor> outputs = run_model(station_.model_, input_, request);
    request.results = as_outputs(search_on_host(recipe_.search(runtime::views_of(outputs), size)), recipe_.keypoints);
    station_.is_slow_.store(Clock::now() - start > 2 * runtime::interrupt_interval, std::memory_order_relaxed);
  }

 private:
  pictures::Size prepare(const TensorView& picture) {
    if (picture.shape.size() > 1) {
      prepare_input(recipe_, station_.as_rgb(picture), input_, nullptr);
      return pictures::size_of(picture);
    }
    const PictureFile file(picture, recipe_.max_pixels);
    prepare_input(recipe_, upright(file.decode(), file.header().orientation), input_, nullptr);
    return file.upright_size();
  }

  Station& station_;
  const Recipe& recipe_;
  Tensor input_;
};

class Station::CardLane final : public runtime::BlockingLane {
 public:
  // Our kernels are tiny, and the model waits for them.
  explicit CardLane(Station& station)
      : station_(station),
        recipe_(station.recipe_),
        card_(*station.card_),
        stream_(card_.device().create_stream(device::most_urgency)),
        workplace_{card_, stream_.get()} {}

  void run(runtime::Requests requests) override {
    std::vector<Tensor> in_use;
    card_.explaining_faults([&] {
      try {
        detect(runtime::as_request(requests.front()), in_use);
      } catch (const std::exception&) {
        card_.device().drain(stream_.get());
        throw;
      }
    });
  }

 private:
  void detect(Request& request, std::vector<Tensor>& in_use) {
    const TensorView& picture = request.inputs.front();
    pictures::Size size;
    TensorView input;
    if (picture.place.on_card()) {
      await_callers_stream(request);
      size = pictures::size_of(picture);
      input = request.inputs.back();
      input.place.stream = stream_.get();
    } else {
      const TensorView pixels = bring(request, in_use);
      size = pictures::size_of(pixels);
      input = in_use.emplace_back(workplace_.allocate(recipe_.format.dtype, recipe_.input_shape()));
      prepare_input(recipe_, pixels, in_use.back(), &card_);
    }
    in_use = run_model(station_.model_, input, request);
    const Search search = recipe_.search(runtime::views_of(in_use), size);
    request.results = as_outputs(search_on_card(search, card_, stream_.get()), recipe_.keypoints);
  }

  TensorView bring(const Request& request, std::vector<Tensor>& in_use) {
    const TensorView& picture = request.inputs.front();
    if (picture.shape.size() > 1)
      return station_.as_rgb(in_use.emplace_back(workplace_.upload({picture, request.memory.back()})));
    const PictureFile file(picture, recipe_.max_pixels);
    return upright(in_use.emplace_back(workplace_.decode(file)), file.header().orientation);
  }

  // The host waits, and no stream does: the caller's may be far behind.
  void await_callers_stream(const Request& request) {
    using namespace std::chrono_literals;
    runtime::Transfer& transfer = *request.transfers.front();
    const Time impatient = Clock::now() + 200us;
    while (!request.is_abandoned() && !transfer.ended) {
      transfer.ended = card_.device().has_reached(transfer.event.get());
      if (!transfer.ended && Clock::now() > impatient) std::this_thread::sleep_for(100us);
    }
  }

  Station& station_;
  const Recipe& recipe_;
  runtime::Card& card_;
  device::Handle stream_;
  Workplace workplace_;
};

Station::Station(runtime::Service& model, const Recipe& recipe, runtime::Card* card)
    : model_(model),
      recipe_(recipe),
      card_(card),
      lanes_(card != nullptr ? lanes_on_a_card : std::max(8, 2 * os::cores()),
             [this]() -> std::unique_ptr<runtime::BlockingLane> {
               if (card_ == nullptr) return std::make_unique<HostLane>(*this);
               return card_->explaining_faults([&] { return std::make_unique<CardLane>(*this); });
             }) {}

void Station::accept(std::unique_ptr<Request>& request, const runtime::Order& order) {
  request->inputs = order.inputs;
  request->memory.push_back(presence_);
  // A caller who runs its own request cannot be interrupted, so it does not wait for a slow model or its own stream.
  const Place place = order.inputs.front().place;
  const bool may_run_here =
      order.blocking && order.deadline == never &&
      (order.options.while_waiting == nullptr ||
       (!is_slow_.load(std::memory_order_relaxed) && (!place.on_card() || card_->device().is_idle(place.stream))));
  const bool is_staged = card_ != nullptr && card_->explaining_faults([&] { return stage_for_card(*request); });
  if (may_run_here && lanes_.try_run_here(request)) return;
  if (!is_staged) {
    const Tensor copy = Tensor::copy_of(order.inputs.front());
    request->inputs.front() = copy;
    request->memory.push_back(copy.owner());
  }
  lanes_.add(std::move(request));
}

bool Station::stage_for_card(Request& request) const {
  card_->throw_if_lost();
  const TensorView picture = request.inputs.front();
  if (picture.shape.size() == 1) return false;
  if (!picture.place.on_card()) {
    const Tensor pinned = pin(*card_, picture);
    request.inputs.front() = pinned;
    request.memory.push_back(pinned.owner());
    return true;
  }
  // Making the model's input is as quick as any copy, so that is done at once, on the caller's stream.
  const Tensor input = Workplace{*card_, picture.place.stream}.allocate(recipe_.format.dtype, recipe_.input_shape());
  prepare_input(recipe_, as_rgb(picture), input, card_);
  request.transfers.push_back(card_->mark(picture.place.stream, {input.owner()}));
  request.inputs.push_back(input);
  return true;
}

TensorView Station::as_rgb(const TensorView& pixels) const {
  return recipe_.bgr ? pictures::swap_red_blue(pixels) : pixels;
}

}  // namespace treadle::vision
