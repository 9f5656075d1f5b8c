#include "models/sources.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "models/config.hpp"
#include "treadle/detector.hpp"

namespace treadle::server {
namespace {

namespace fs = std::filesystem;
using Sources = std::map<std::string, Source>;

// Hidden ones are other programs': a copy in progress, a Mac's resource fork, a Kubernetes volume's own folders.
std::vector<fs::path> visible_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

bool can_list(const fs::path& folder) {
  std::error_code unreadable;
  const fs::directory_iterator first(folder, unreadable);
  return !unreadable;
}

// A number for a name is not enough: that may be a year's logs, or a model.
bool is_version_folder(const fs::path& folder) {
  const auto is_model = [](const fs::path& path) { return is_model_file(path) || path.stem() == "model"; };
  return version_number(folder.filename().string()) != 0 && std::ranges::any_of(visible_in(folder), is_model) &&
         !exists(folder / "config.pbtxt");
}

bool is_model_folder(const fs::path& folder) {
  return std::ranges::any_of(visible_in(folder), [](const fs::path& path) {
    return path.filename() == "config.pbtxt" || is_version_folder(path);
  });
}

void add_source(Sources& sources, const std::string& name, const Source& source) {
  const auto [place, is_new] = sources.emplace(valid_utf8(name), source);
  if (!is_new) {
    refuse(Code::invalid, "{} and {} would both be the model '{}'", place->second.path.string(), source.path.string(),
           name);
  }
}

void add_folder(Sources& sources, const fs::path& folder) {
  if (is_model_folder(folder)) {
    const fs::path whole = absolute(folder / "").lexically_normal().parent_path();
    return add_source(sources, whole.filename().string(), {Source::Kind::folder, folder});
  }
  for (const fs::path& path : visible_in(folder)) {
    if (is_model_folder(path)) {
      add_source(sources, path.filename().string(), {.kind = Source::Kind::folder, .path = path, .found_in = folder});
    } else if (is_model_file(path)) {
      add_source(sources, path.stem().string(), {.path = path, .found_in = folder});
    }
  }
}

}  // namespace

Sources find_sources(const Settings& settings) {
  Sources sources;
  for (const std::string& given : settings.paths) {
    const fs::path path(given);
    if (is_directory(path)) {
      add_folder(sources, path);
    } else if (const std::size_t at = given.rfind(".py:"); at != given.npos) {
      const std::string variable = given.substr(at + 4);
      add_source(sources, variable == "model" ? fs::path(given.substr(0, at + 3)).stem().string() : variable,
                 {Source::Kind::python, given.substr(0, at + 3), variable});
    } else if (path.extension() == ".py") {
      add_source(sources, path.stem().string(), {Source::Kind::python, path, "model"});
    } else {
      add_source(sources, path.stem().string(), {Source::Kind::file, path});
    }
  }
  for (const fs::path path : settings.detectors) {
    add_source(sources, path.stem().string(), {Source::Kind::detector, path});
  }
  return sources;
}

Model open_in_worker(const Settings& settings, const std::string& name, const Source& source, const fs::path& file) {
  LoadOptions options = settings.loading;
  options.isolated = true;
  options.progress = options.warn = [name](std::string_view step) { log(fmt::format("{}: {}", name, step)); };
  if (source.kind == Source::Kind::detector) return Detector(file, {}, options).model();
  if (source.kind != Source::Kind::python) return treadle::load(file, options);
  options.allow_host_code = true;
  return treadle::load(file.string() + ':' + source.variable, options);
}

bool is_removed(const Source& source) {
  if (source.found_in.empty() || !can_list(source.found_in)) return false;
  return !exists(source.path) || (can_list(source.path) && !is_model_folder(source.path));
}

std::string stamp_of(const fs::path& path, int depth) {
  struct stat facts{};
  if (::stat(path.c_str(), &facts) != 0) return "";
  if (!S_ISDIR(facts.st_mode)) {
    const std::string name = path.string();
    const std::string weights =
        path.extension() == ".onnx" ? stamp_of(name + ".data", 0) + stamp_of(name + "_data", 0) : "";
    return fmt::format("{} {} {} {}.{}\n{}", name, facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                       facts.st_mtim.tv_nsec, weights);
  }
  std::string stamp;
  if (depth < 0) return stamp;
  for (const fs::path& inner : visible_in(path)) stamp += stamp_of(inner, depth - 1);
  return stamp;
}

}  // namespace treadle::server
