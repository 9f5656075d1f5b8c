#include "treadle/detector.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/service.hpp"
#include "vision/detector_service.hpp"
#include "vision/documents.hpp"

namespace treadle {
namespace {

// A worker's results go back to where the picture was.
Tensor on_host(const Tensor& result) { return result.place().on_card() ? pictures::to_host(result) : result; }

std::vector<std::string> family_names(std::span<const vision::Family* const> families) {
  std::vector<std::string> names(families.size());
  std::ranges::transform(families, names.begin(), &vision::Family::name);
  return names;
}

}  // namespace

Detections::Detections(const Outputs& outputs)
    : boxes(on_host(outputs["boxes"])),
      scores(on_host(outputs["scores"])),
      labels(on_host(outputs["labels"])),
      keypoints(on_host(outputs["keypoints"])) {}

Tensor Detections::draw(const TensorView& picture, std::span<const std::string> names) const {
  std::vector<pictures::Mark> marks(size());
  for (std::size_t i = 0; i < marks.size(); ++i) {
    pictures::Mark& mark = marks[i];
    std::ranges::copy(boxes.values<const float>().subspan(4 * i, 4), mark.box.begin());
    mark.label = labels.values<const std::int32_t>()[i];
    mark.caption =
        fmt::format("{} {:.2f}", mark.label < std::ssize(names) ? names[mark.label] : std::to_string(mark.label),
                    scores.values<const float>()[i]);
    const std::size_t values = keypoints.size() / marks.size();
    mark.keypoints = keypoints.values<const float>().subspan(i * values, values);
  }
  return pictures::draw(picture, marks);
}

Detections Detector::operator()(const TensorView& picture, const CallOptions& options) const {
  return Detections(model_(picture, options));
}

Detections Detector::operator()(const std::filesystem::path& picture, const CallOptions& options) const {
  return (*this)(pictures::read(picture).view(), options);
}

Future Detector::submit(const TensorView& picture, const CallOptions& options) const {
  return model_.submit(picture, options);
}

void Detector::map(const std::function<std::optional<TensorView>()>& next, const std::function<void(Detections)>& sink,
                   const CallOptions& options) const {
  model_.map([&] { return std::optional<Inputs>(next()); }, [&](const Outputs& outputs) { sink(Detections(outputs)); },
             options);
}

std::vector<std::string> detector_families() { return family_names(vision::all_families()); }

std::vector<std::string> detector_families(const Model& model) {
  return family_names(vision::families_of(model.state()->facts().signature, vision::Notes::parse(model.metadata())));
}

}  // namespace treadle
