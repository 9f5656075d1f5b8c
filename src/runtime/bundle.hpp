#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/batching.hpp"

namespace treadle::runtime {

/// The rows of small requests, joined so that they go through a model as one. Its members are numbered as they come.
/// Where it fails, each must run again alone. One thread at a time.
class Bundle {
 public:
  /// The most that one holds. More would save nothing further.
  static constexpr std::int64_t enough_rows = 32;

  /// Whether a model's requests can be joined.
  [[nodiscard]] static bool suits(const Batching& batching) noexcept;
  /// A request's rows if it may be a member, and otherwise 0.
  [[nodiscard]] static std::int64_t rows_if_small(std::span<const TensorView> inputs) noexcept;

  /// For requests like this one, with room set aside for `rows`.
  Bundle(std::span<const TensorView> like, std::int64_t rows);

  /// Whether a small request has rows like these, and there is room for them.
  [[nodiscard]] bool takes(std::span<const TensorView> inputs) const noexcept;
  /// Copies one that it `takes`. If this throws, the bundle is as it was.
  void add(std::span<const TensorView> inputs);
  [[nodiscard]] std::size_t size() const noexcept { return ends_.size(); }
  [[nodiscard]] std::int64_t rows() const noexcept { return ends_.empty() ? 0 : ends_.back(); }
  /// Valid until the next `add`.
  [[nodiscard]] std::vector<TensorView> inputs() const;

  /// Throws ModelError unless `results` can be divided among the members.
  void check(const Batching& batching, std::span<const TensorView> results) const;
  /// A member's rows of one of the inputs or results.
  [[nodiscard]] TensorView part_of(const TensorView& whole, std::size_t member) const;
  [[nodiscard]] std::vector<TensorView> inputs_of(std::size_t member) const;

 private:
  struct Input {
    TensorView row;
    std::size_t row_bytes;
    std::string bytes;
  };

  std::vector<Input> inputs_;
  /// The row after each member's last.
  std::vector<std::int64_t> ends_;
};

}  // namespace treadle::runtime
