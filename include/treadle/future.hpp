#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "treadle/io.hpp"

namespace treadle {

namespace runtime {
class Completion;
}

/// A request's result to come. Copies refer to the same request, and every method is safe from any thread.
/// Dropping a future neither waits for the request nor cancels it.
class Future {
 public:
  explicit Future(std::shared_ptr<runtime::Completion> completion) : completion_(std::move(completion)) {}

  /// Waits, then returns the outputs or throws the request's error. May be called again.
  [[nodiscard]] Outputs get() const;
  /// Whether the request ended within `limit`.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds limit) const;
  [[nodiscard]] bool ready() const;
  /// Ends the request with Cancelled unless it has started, and says whether it did.
  bool cancel() const;  // NOLINT(modernize-use-nodiscard): callers often do not mind which
  /// Runs `callback` on Treadle's callback thread once the request ends. It may call or close any model.
  /// While 4,096 callbacks are waiting their turn, this waits too.
  void then(std::function<void(const Future&)> callback) const;
  /// Runs `signal` on whichever thread ends the request, for an event loop. It must be quick, must not throw, and
  /// must not call a model.
  void when_ready(std::function<void()> signal) const;

  [[nodiscard]] const std::shared_ptr<runtime::Completion>& completion() const noexcept { return completion_; }

 private:
  std::shared_ptr<runtime::Completion> completion_;
};

}  // namespace treadle
