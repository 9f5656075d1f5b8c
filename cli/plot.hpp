#pragma once

#include <optional>
#include <string>
#include <vector>

namespace treadle::cli {

struct Curve {
  std::string label;
  /// One for each of the plot's steps.
  std::vector<double> values;
};

struct Panel {
  std::string title;
  std::vector<Curve> curves;
  /// Drawn as a dashed line.
  std::optional<double> ceiling;
  bool logarithmic = false;
};

/// An SVG picture of panels side by side. Their horizontal axes have the same evenly spaced `steps`.
[[nodiscard]] std::string plot(const std::string& title, const std::string& axis, const std::vector<double>& steps,
                               const std::vector<Panel>& panels);

}  // namespace treadle::cli
