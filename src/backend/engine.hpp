// The seam between the runtime and what runs a model. Back ends hold no policy.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/signature.hpp"
#include "device/budget.hpp"

namespace treadle::backend {

/// What a back end says of a loaded model.
struct Facts {
  Signature signature;
  /// The back end and its version.
  std::string backend;
  /// A JSON object.
  std::string metadata = "{}";
  /// Whether an output of another shape than the signature says is a function's error.
  bool output_shapes_bind = true;
};

/// A loaded model that runs on the host. Safe from any thread.
class HostEngine {
 public:
  virtual ~HostEngine() = default;

  [[nodiscard]] virtual const Facts& facts() const noexcept = 0;
  /// Whether `run` is known to bear several threads at once. If not, it gets one lane unless the user asks for more.
  [[nodiscard]] virtual bool is_reentrant() const noexcept = 0;
  /// Takes packed, aligned inputs that fit the signature, and returns tensors that nothing else refers to.
  [[nodiscard]] virtual std::vector<Tensor> run(std::span<const TensorView> inputs) const = 0;
};

/// One execution context. One thread at a time, with its card current, and never in flight twice.
class Context {
 public:
  virtual ~Context() = default;

  /// Puts one run on the stream, and returns where its packed outputs will be until the lane's next run.
  /// Inputs are packed, aligned and on the card, except for shape tensors, which are on the host.
  /// If `capturing`, the stream is being captured and the last call had the same inputs; all that the work refers to
  /// must then stay valid for as long as this context lives.
  [[nodiscard]] virtual std::vector<TensorView> enqueue(std::span<const TensorView> inputs, void* stream,
                                                        bool capturing) = 0;
};

/// What a context is for. A plain value.
struct Purpose {
  /// It sees few shapes, and is worth making fast for each.
  bool specialised = false;
  /// It runs plainly only to get ready for a capture.
  bool for_graphs = false;
};

/// One lane's share of a model: the working memory of its contexts, which never overlap in time.
/// One thread at a time, with its card current. Outlives its contexts.
class Executor {
 public:
  virtual ~Executor() = default;

  [[nodiscard]] virtual std::unique_ptr<Context> make_context(Purpose purpose) = 0;
};

/// A loaded model on one card. Safe from any thread that has the card current. Outlives its executors.
class CardEngine {
 public:
  virtual ~CardEngine() = default;

  [[nodiscard]] virtual const Facts& facts() const noexcept = 0;
  [[nodiscard]] virtual std::unique_ptr<Executor> make_executor() = 0;
  /// Whether a specialised context compiles kernels for each shape that it sees, and keeps them. One then serves
  /// several graphs, which are checked for disturbing each other.
  [[nodiscard]] virtual bool compiles_for_each_shape() const noexcept { return false; }
  /// The card memory that a context takes for itself, as far as is known.
  [[nodiscard]] virtual std::size_t context_bytes() const { return 0; }
  /// What its graphs need. Its contexts see to their plain runs themselves.
  [[nodiscard]] virtual device::KernelOrder kernel_order() const noexcept { return device::KernelOrder::as_launched; }
  /// Shapes have been prepared: a chance to keep what was compiled for them, and to free what was not.
  virtual void settle() {}
};

/// Loads a model onto the budget's card, which is current.
using CardLoader = std::function<std::unique_ptr<CardEngine>(device::Budget&)>;

}  // namespace treadle::backend
