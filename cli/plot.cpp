#include "plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "json.hpp"

namespace treadle::cli {
namespace {

constexpr double panel_width = 480;
constexpr double plot_left = 70, plot_right = 455, plot_top = 100, plot_bottom = 340;
constexpr std::array curve_colours{"#0969da", "#cf5b1f"};

// XML allows no control characters, nor bytes that are not UTF-8.
std::string as_xml(const std::string& text) {
  std::string escaped;
  for (const char letter :
       Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>()) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    escaped += is_markup ? fmt::format("&#{};", int{letter})
                         : std::string(1, static_cast<unsigned char>(letter) < ' ' ? ' ' : letter);
  }
  return escaped;
}

std::string label_at(double x, double y, const std::string& text, const std::string& attributes) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes, as_xml(text));
}

std::string rule_at(double y, const char* attributes) {
  return fmt::format("<path d='M{} {:.1f}H{}' {}/>\n", plot_left, y, plot_right, attributes);
}

// Round numbers that span the panel's values.
std::vector<double> ticks_of(const Panel& panel) {
  double most = panel.ceiling.value_or(1e-3);
  double least = HUGE_VAL;
  for (const Curve& curve : panel.curves) {
    most = std::max(most, std::ranges::max(curve.values));
    least = std::min(least, std::max(1e-3, std::ranges::min(curve.values)));
  }
  const auto decade = [](double value) { return std::pow(10, std::floor(std::log10(value))); };
  const double unit = decade(most / 2);
  const double step = unit * (most / unit > 12 ? 5 : most / unit > 6 ? 2 : 1);
  std::vector<double> ticks{panel.logarithmic ? decade(least) : 0};
  while (ticks.size() < 2 || ticks.back() < most)
    ticks.push_back(panel.logarithmic ? ticks.back() * 10 : ticks.back() + step);
  return ticks;
}

std::string draw_panel(const Panel& panel, const std::string& axis, const std::vector<double>& steps) {
  const std::vector<double> ticks = ticks_of(panel);
  const auto scaled = [&](double value) {
    return panel.logarithmic ? std::log(std::max(1.0, value / ticks.front())) : value;
  };
  const auto y = [&](double value) { return std::lerp(plot_bottom, plot_top, scaled(value) / scaled(ticks.back())); };
  const auto x = [&](std::size_t i) {
    return std::lerp(plot_left, plot_right, (double(i) + 0.5) / double(steps.size()));
  };

  std::string svg = label_at(plot_left, plot_top - 38, panel.title, "font-weight='bold'");
  for (const double tick : ticks)
    svg += rule_at(y(tick), "stroke='#ddd'") + label_at(plot_left - 6, y(tick) + 4, rounded(tick), "text-anchor='end'");
  for (std::size_t i = 0; i < steps.size(); ++i)
    svg += label_at(x(i), plot_bottom + 18, rounded(steps[i]), "text-anchor='middle'");
  svg += label_at((plot_left + plot_right) / 2, plot_bottom + 40, axis, "text-anchor='middle'");
  for (std::size_t c = 0; c < panel.curves.size(); ++c) {
    const char* colour = curve_colours.at(c);
    std::string points;
    for (std::size_t i = 0; const double value : panel.curves[c].values) {
      points += fmt::format("{:.1f},{:.1f} ", x(i), y(value));
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3.5' fill='{}'/>\n", x(i++), y(value), colour);
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='2'/>\n", points, colour);
    svg += label_at(plot_left + 90 * double(c), plot_top - 16, "● " + panel.curves[c].label,
                    fmt::format("fill='{}'", colour));
  }
  if (!panel.ceiling) return svg;
  return svg + rule_at(y(*panel.ceiling), "stroke='#555' stroke-dasharray='6 4'") +
         label_at(plot_right, plot_top - 16, "- - ceiling, " + rounded(*panel.ceiling),
                  "fill='#555' text-anchor='end'");
}

}  // namespace

std::string plot(const std::string& title, const std::string& axis, const std::vector<double>& steps,
                 const std::vector<Panel>& panels) {
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='400' font-family='sans-serif' font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}",
      panel_width * double(panels.size()), label_at(plot_left, 30, title, "font-size='16'"));
  for (double left = 0; const Panel& panel : panels) {
    svg += fmt::format("<g transform='translate({})'>\n{}</g>\n", left, draw_panel(panel, axis, steps));
    left += panel_width;
  }
  return svg + "</svg>\n";
}

}  // namespace treadle::cli
