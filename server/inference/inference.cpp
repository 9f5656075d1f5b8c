#include "inference/inference.hpp"

#include <algorithm>

#include "base/datatype.hpp"
#include "base/text.hpp"
#include "inference/tensors.hpp"

namespace treadle::server {
namespace {

using namespace std::chrono_literals;

std::atomic<int> inferences{0};

// If so, a lone request's latency is worth one of them for a moment. If not, polling only holds up the worker.
bool has_cores_to_spare(const Server& server) { return server.settings.threads > 2; }

CallOptions call_options(const Request& request, const Interface& face) {
  constexpr std::uint64_t most = std::uint64_t{1} << 50;
  CallOptions options{.timeout = face.usual_timeout, .wait = false};
  // The protocol's 1 is the highest, and its 0 the model's usual.
  if (request.priority != 0) {
    const auto level = static_cast<std::int64_t>(std::min(request.priority, most));
    options.priority = std::clamp<std::int64_t>(face.usual_priority - level, -1000, 1000);
  }
  if (request.timeout_microseconds != 0) {
    options.timeout = std::chrono::microseconds(std::min(request.timeout_microseconds, most));
  }
  return options;
}

// Before the request runs, so that no finished work is lost, nor a step that has changed its sequence.
void require_room_for_reply(const Request& request, const ServedModel& served, const Settings& settings) {
  if (request.id.size() + served.tally.reply_bytes > Buffer::small && Unsent::total() > settings.max_buffered) {
    refuse(Code::overloaded, "replies that clients have not taken fill the server's {} bytes for them",
           settings.max_buffered);
  }
}

// One that is asked for twice is given once.
std::vector<RequestOutput> wanted_outputs(Request& request, const ServedModel& served,
                                          const SharedMemory& shared_memory) {
  std::vector<RequestOutput> wanted;
  wanted.reserve(request.outputs.size());
  for (RequestOutput& output : request.outputs) {
    const Port& port = port_named(served.face.outputs, output.name, "output", served);
    if (!output.shared.region.empty()) {
      if (output.classes > 0) refuse(Code::invalid, "output '{}' cannot be classified into shared memory", port.name);
      (void)shared_memory.holding(output.shared);
    }
    if (!std::ranges::contains(wanted, output.name, &RequestOutput::name)) wanted.push_back(std::move(output));
  }
  return wanted;
}

}  // namespace

Inference::Inference(Server& server, Loop& loop, Served served, Done done)
    : server_(server), loop_(loop), served_(std::move(served)), done_(std::move(done)) {}

Inference::Handle Inference::start(Server& server, Loop& loop, Request& request, Done done) {
  // A sequence goes on even where its version has left the repository.
  std::optional<Sequences::Open> sequence = server.sequences.continued_by(request);
  Served served = sequence ? sequence->served : server.repository.find(request.model, request.version);
  std::unique_ptr<Inference> inference(new Inference(server, loop, std::move(served), std::move(done)));
  try {
    inference->submit(request, std::move(sequence));
  } catch (const std::exception& error) {
    inference->served_->tally.failed(std::chrono::steady_clock::now() - inference->began_, failure_from(error).code());
    throw;
  }
  if (inferences++ == 0 && has_cores_to_spare(server)) loop.stay_awake(2ms);
  Inference* started = inference.release();
  started->future_->when_ready([started] { started->loop_.post([started] { started->complete(); }); });
  return Handle(started);
}

void Inference::submit(Request& request, std::optional<Sequences::Open> sequence) {
  require_room_for_reply(request, *served_, server_.settings);
  if (!sequence && served_->face.sequences) sequence = server_.sequences.started_by(request, served_);
  if (request.detect && !served_->face.detects) {
    refuse(Code::invalid, "model '{}' is not served as a detector; name its file with --detector", served_->name);
  }
  wanted_ = wanted_outputs(request, *served_, server_.shared_memory);
  Inputs inputs(model_inputs(request, *served_, server_.shared_memory, rows_));
  const CallOptions options = call_options(request, served_->face);
  future_ = sequence && sequence->steps ? sequence->steps->submit(std::move(inputs), options)
                                        : served_->model.submit(std::move(inputs), options);
  if (sequence) {
    sequence->last = future_;
    server_.sequences.stepped(request, std::move(*sequence));
  }
  id_ = std::move(request.id);
  if (id_.size() > Buffer::small) unsent_id_.set(id_.size());
  binary_ = request.binary_outputs;
}

void Inference::complete() {
  if (--inferences == 0 && has_cores_to_spare(server_)) loop_.stay_awake(200us);
  try {
    outputs_ = future_->get();
    if (done_) build_reply();
    served_->tally.succeeded(std::chrono::steady_clock::now() - began_, rows_);
  } catch (const std::exception& error) {
    failure_ = failure_from(error);
    served_->tally.failed(std::chrono::steady_clock::now() - began_, failure_->code());
  }
  future_.reset();
  if (done_) std::exchange(done_, nullptr)(*this);
  if (--owners_ == 0) delete this;
}

void Inference::abandon() noexcept {
  done_ = nullptr;
  if (future_) future_->cancel();
  if (--owners_ == 0) delete this;
}

void Inference::build_reply() {
  const Interface& face = served_->face;
  reply_ = {.model = served_->name, .version = served_->version, .id = id_, .class_names = &face.class_names};
  const std::size_t count = wanted_.empty() ? face.outputs.size() : wanted_.size();
  reply_.outputs.reserve(count);
  const RequestOutput plain;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const RequestOutput& wanted = wanted_.empty() ? plain : wanted_[i];
    const Port& port = wanted_.empty() ? face.outputs[i] : port_named(face.outputs, wanted.name, "output", *served_, i);
    const Tensor& tensor = outputs_[port.position];
    const Shape& stated = port.reshape ? *port.reshape : port.shape;
    if (port.stated && !fits(tensor.shape(), stated)) {
      refuse(Code::internal, "output '{}' has shape {}, and the configuration gives it {}", port.name,
             shape_text(tensor.shape()), shape_text(stated));
    }
    ReplyOutput& output = reply_.outputs.emplace_back(ReplyOutput{
        port.name, port.datatype, port.reshape ? reshaped(tensor.shape(), stated, port.shape) : tensor.shape(),
        std::string_view(static_cast<const char*>(tensor.data()), tensor.bytes()), wanted.binary.value_or(binary_),
        wanted.shared});
    if (wanted.classes > 0) {
      classify(output, port, face.batched && !output.shape.empty(), wanted.classes, texts_.emplace_front());
    }
    if (!wanted.shared.region.empty()) {
      server_.shared_memory.write(wanted.shared, output.data);
      output.shared.size = output.data.size();
    } else {
      bytes += output.data.size();
    }
  }
  served_->tally.reply_bytes.store(bytes, std::memory_order_relaxed);
}

int Inference::under_way() noexcept { return inferences; }

const Reply& Inference::reply() const {
  if (failure_) throw Failure(*failure_);
  return reply_;
}

}  // namespace treadle::server
