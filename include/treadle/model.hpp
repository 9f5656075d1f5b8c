#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "treadle/future.hpp"
#include "treadle/io.hpp"
#include "treadle/options.hpp"
#include "treadle/sequence.hpp"
#include "treadle/stats.hpp"

namespace treadle {

namespace runtime {
class Service;
}

/// A loaded model. Copies refer to the same one, which closes with the last of them.
/// Every method is safe from any thread, callbacks included.
class Model {
 public:
  explicit Model(std::shared_ptr<runtime::Service> state) : state_(std::move(state)) {}

  /// Runs one request and waits for it. If an input is on a card, the outputs are on that card.
  Outputs operator()(Inputs inputs, const CallOptions& options = {}) const;
  /// Queues one request. Bad input, a full queue and a closed model throw here; later errors go to the future.
  [[nodiscard]] Future submit(Inputs inputs, const CallOptions& options = {}) const;
  /// Runs what `next` gives until it gives nothing, keeping the card fed, and passes the results to `sink` in order.
  /// Both run on this thread. The memory that `next` gave may be reused once it is called again.
  void map(const std::function<std::optional<Inputs>()>& next, const std::function<void(Outputs)>& sink,
           const CallOptions& options = {}) const;
  /// Starts a sequence. `state` maps each state input to the output that feeds it.
  [[nodiscard]] Sequence sequence(const std::map<std::string, std::string>& state) const;
  /// Prepares and captures for requests of these shapes, one for each input. The model keeps serving meanwhile.
  void warm_up(const std::vector<Shape>& shapes) const;

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const noexcept;
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const noexcept;
  /// What the file says of itself, as a JSON object.
  [[nodiscard]] const std::string& metadata() const noexcept;
  /// What was decided and why: back end, batching, lanes, graphs.
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] Stats stats() const;
  /// False once the model is closed or its card is lost, and while its worker is being replaced.
  [[nodiscard]] bool healthy() const;

  /// Refuses new requests, finishes those accepted, and frees the model's memory. Optional, and may be repeated.
  void close() const;

  [[nodiscard]] const std::shared_ptr<runtime::Service>& state() const noexcept { return state_; }

 private:
  std::shared_ptr<runtime::Service> state_;
};

std::ostream& operator<<(std::ostream& out, const Model& model);

/// Loads a TensorRT plan or an ONNX file.
[[nodiscard]] Model load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Takes packed host tensors, which it must not keep, and returns tensors that it will not write to again.
using BatchFunction = std::function<std::vector<Tensor>(std::span<const TensorView>)>;

/// Serves a function on the host. It is called by one thread at a time unless `options.lanes` says more.
[[nodiscard]] Model from_function(BatchFunction function, std::vector<TensorSpec> inputs,
                                  std::vector<TensorSpec> outputs, const LoadOptions& options = {});

}  // namespace treadle
