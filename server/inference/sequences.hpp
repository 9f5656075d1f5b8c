#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "inference/request.hpp"
#include "models/served_model.hpp"
#include "treadle/sequence.hpp"

namespace treadle::server {

/// The sequences that clients have started and not ended. Safe from any thread.
class Sequences {
 public:
  /// A sequence stays with the version that it started on, even once that has been replaced.
  struct Open {
    Served served;
    /// Absent for a model with no state.
    std::optional<Sequence> steps;
    /// The last step: a sequence is not idle while that runs.
    std::optional<Future> last;
    double used = 0;
  };

  explicit Sequences(std::size_t most) : most_(most) {}

  /// Nothing changes until `stepped`. `started_by` throws a Failure unless the request can start one on `latest`.
  [[nodiscard]] std::optional<Open> continued_by(const Request& request) const;
  [[nodiscard]] Open started_by(const Request& request, const Served& latest) const;
  void stepped(const Request& request, Open open);
  /// Ends those that have been idle for too long.
  void expire();
  void end_all_of(const std::string& model);

 private:
  using Key = std::tuple<std::string, std::string, decltype(Request::sequence)>;

  std::size_t most_;
  mutable std::mutex mutex_;
  std::map<Key, Open> open_;
};

}  // namespace treadle::server
