#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <sstream>

#include "commands.hpp"
#include "files.hpp"
#include "json.hpp"
#include "loading.hpp"
#include "os/files.hpp"
#include "os/process.hpp"
#include "picture_files.hpp"
#include "treadle/detector.hpp"
#include "treadle/errors.hpp"

namespace treadle::cli {
namespace {

// A float's noise would print as ten more digits.
Json to_places(std::span<const float> values, double scale) {
  Json list = Json::array();
  for (const float value : values) list.push_back(std::round(value * scale) / scale);
  return list;
}

Json detections_json(const Detections& found, const std::vector<std::string>& names) {
  Json list = Json::array();
  const auto points = static_cast<std::size_t>(found.keypoints.shape()[1]);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const auto label = static_cast<std::size_t>(found.labels.values<std::int32_t>()[i]);
    Json keypoints = Json::array();
    for (std::size_t k = 0; k < points; ++k)
      keypoints.push_back(to_places(found.keypoints.values<float>().subspan(2 * (i * points + k), 2), 1e2));
    list.push_back({{"box", to_places(found.boxes.values<float>().subspan(4 * i, 4), 1e2)},
                    {"score", to_places(found.scores.values<float>().subspan(i, 1), 1e4)[0]},
                    {"label", label},
                    {"name", label < names.size() ? names[label] : std::to_string(label)},
                    {"keypoints", keypoints}});
  }
  return list;
}

// One picture's line. A lost card is thrown unless a worker will replace it, as it would fail all the rest too.
Json detect_in(const Detector& detector, const PictureFile& file, bool isolated) {
  Json line{{"file", file.path}};
  try {
    if (!file.trouble.empty()) throw InvalidInput(file.trouble);
    const Tensor picture = pictures::read(file.path);
    const Detections found = detector(picture);
    const pictures::Size size = pictures::size_of(picture);
    line.update(
        {{"width", size.width}, {"height", size.height}, {"detections", detections_json(found, detector.names())}});
    if (file.copy.empty()) return line;
    pictures::save(found.draw(picture, detector.names()), prepare_output(file.copy, {file.path}));
    line["drawn"] = file.copy;
  } catch (const std::exception& error) {
    if (dynamic_cast<const DeviceLost*>(&error) != nullptr && !isolated) throw;
    line["error"] = error.what();
  }
  return line;
}

// One a line, in UTF-8, or in UTF-16 as Windows also saves text.
std::vector<std::string> read_names(const std::filesystem::path& path) {
  std::string text;
  try {
    text = os::read_file(path);
  } catch (const ModelError& error) {
    throw InvalidInput(fmt::format("{}: {}", path.string(), error.what()));
  }
  if (text.starts_with("\xff\xfe")) {
    std::u16string wide(text.size() / 2, 0);
    std::memcpy(wide.data(), text.data(), 2 * wide.size());
    text = std::filesystem::path(wide).string();
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (!text.contains('\n')) std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    names.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  if (names.empty()) throw InvalidInput(fmt::format("{}: it holds no names", path.string()));
  return names;
}

}  // namespace

Status detect(const ModelArguments& source, const DetectArguments& arguments) {
  DetectorOptions options = arguments.options;
  if (!arguments.names.empty()) options.names = read_names(arguments.names);
  const std::vector<PictureFile> files = find_pictures(arguments.pictures, arguments.draw, arguments.overwrite);
  const Detector detector(source.path, options, load_options(source));

  // Reading and drawing take the host's time, so each picture under way has a thread.
  const auto most_under_way = static_cast<std::size_t>(std::min(64, 4 * os::cores()));
  std::deque<std::future<Json>> under_way;
  std::size_t failures = 0;
  for (std::size_t done = 0, started = 0; done < files.size(); ++done) {
    while (started < files.size() && under_way.size() < most_under_way) {
      under_way.push_back(std::async(std::launch::async, detect_in, std::cref(detector), std::cref(files[started++]),
                                     source.options.isolated));
    }
    show_progress("pictures", done, files.size());
    const Json line = under_way.front().get();
    under_way.pop_front();
    say_json(line);
    failures += line.count("error");
  }
  if (failures == 0) return Status::done;
  complain(fmt::format("{} of {} failed; the line of each has its \"error\"", failures, files.size()));
  return Status::partly_failed;
}

}  // namespace treadle::cli
