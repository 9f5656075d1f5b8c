#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/io.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// The `max` of an axis that has no limit.
inline constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();
/// In place of an axis number.
inline constexpr int no_axis = -1;

/// One set of shapes that a model accepts.
struct Profile {
  /// One for each input. An extent of `opt` is -1 where the model has no preference.
  std::vector<ShapeRange> shapes;
  /// For each input, the range of its values if it is a shape tensor. May be empty where none is.
  std::vector<std::optional<ShapeRange>> values;
};

/// A model's tensors, and what it accepts. Constant once made, and then safe from any thread.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// At least one.
  std::vector<Profile> profiles;
  /// For each input, its axes' names, where the file has any.
  std::vector<std::vector<std::string>> axis_names;
  /// Inputs whose rank the file leaves open. Their `shape` is empty, and nothing of it is checked.
  std::vector<std::size_t> any_rank;

  /// With one profile, in which every -1 is unbounded unless `ranges` names the input.
  [[nodiscard]] static Signature of(std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs,
                                    const std::map<std::string, ShapeRange>& ranges = {});

  /// Whether the input's values give shapes, so that the host reads them.
  [[nodiscard]] bool is_shape_tensor(std::size_t input) const noexcept;

  /// The first profile that takes these inputs.
  [[nodiscard]] std::optional<std::size_t> profile_for(std::span<const TensorView> given) const;
  /// Throws InvalidInput unless some profile takes these inputs. `free_axes` are passed over.
  void check_ranges(std::span<const TensorView> given, std::span<const int> free_axes = {}) const;
  /// The extents that `free_axes` may share, as the least and the most of each profile that takes the other axes.
  [[nodiscard]] std::vector<std::pair<std::int64_t, std::int64_t>> extents_allowed(
      std::span<const TensorView> given, std::span<const int> free_axes) const;
};

/// Null if no item has that name. Tries `likely` first, as names mostly come in the model's order.
template <class Named>
[[nodiscard]] const Named* find_named(const std::vector<Named>& items, std::string_view name, std::size_t likely) {
  if (likely < items.size() && items[likely].name == name) return &items[likely];
  const auto found = std::ranges::find(items, name, &Named::name);
  return found != items.end() ? &*found : nullptr;
}

/// Throws InvalidInput, listing the names, where `specs` has none such. `role` is "input" or "output".
[[nodiscard]] std::size_t position_of(const std::vector<TensorSpec>& specs, std::string_view name,
                                      std::string_view role, std::size_t likely = 0);

/// Puts a request's tensors in the order of `specs`, and checks their number and element types.
[[nodiscard]] std::vector<TensorView> arrange(const std::vector<TensorSpec>& specs, Inputs given);

/// Such as "'x' float32 [-1, 3]".
[[nodiscard]] std::string to_text(const TensorSpec& spec);

}  // namespace treadle
