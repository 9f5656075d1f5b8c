#include "models/repository.hpp"

#include <fmt/format.h>

#include <mutex>

#include "base/text.hpp"
#include "models/config.hpp"

namespace treadle::server {
namespace {

// As deep as a version's folder of ONNX weights.
constexpr int whole_folder = 2;

}  // namespace

Repository::Repository(const Settings& settings, Open open, std::function<void(std::function<void()>)> defer)
    : settings_(settings), open_(open), defer_(std::move(defer)) {
  look();
  for (const auto& [name, entry] : entries_) {
    if (!exists(entry.source.path)) refuse(Code::invalid, "there is no file {}", entry.source.path.string());
  }
  for (const std::string& name : settings.only) {
    if (!entries_.contains(name)) refuse(Code::invalid, "--load-model names '{}', and there is no such model", name);
  }
}

Served Repository::find(std::string_view name, std::string_view version) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(Code::not_found, "Request for unknown model: '{}' is not found", name);
  const Entry& entry = found->second;
  if (entry.versions.empty()) {
    const bool coming = entry.loading || (entry.wanted && !started_);
    if (coming) refuse(Code::unavailable, "model '{}' is still loading", name);
    refuse(Code::not_found, "Request for unknown model: '{}' has no available versions", name);
  }
  if (version.empty()) return entry.versions.rbegin()->second;
  if (version_number(version) == 0) refuse(Code::invalid, "invalid model version specified: '{}'", version);
  const auto served = entry.versions.find(version_number(version));
  if (served == entry.versions.end()) {
    refuse(Code::not_found, "Request for unknown model: '{}' version {} is not found", name, version);
  }
  return served->second;
}

std::vector<Served> Repository::served() const {
  const std::shared_lock lock(mutex_);
  std::vector<Served> all;
  for (const auto& [name, entry] : entries_) {
    for (const auto& [number, served] : entry.versions) all.push_back(served);
  }
  return all;
}

std::vector<Repository::Row> Repository::index() const {
  const std::shared_lock lock(mutex_);
  std::vector<Row> rows;
  for (const auto& [name, entry] : entries_) {
    if (entry.versions.empty()) rows.push_back({name, "", entry.loading ? "LOADING" : "UNAVAILABLE", entry.reason});
    for (const auto& [number, served] : entry.versions) {
      rows.push_back(served->model.healthy() ? Row{name, served->version, "READY", entry.reason}
                                             : Row{name, served->version, "UNAVAILABLE", "its worker is down"});
    }
  }
  return rows;
}

bool Repository::ready() const {
  return started_ && std::ranges::all_of(served(), [](const Served& each) { return each->model.healthy(); });
}

void Repository::look() {
  std::map<std::string, Source> sources = find_sources(settings_);
  // A path that has vanished since the start says nothing of what it was.
  if (started_) std::erase_if(sources, [](const auto& each) { return !exists(each.second.path); });
  const std::unique_lock lock(mutex_);
  for (auto& [name, entry] : entries_) ++entry.absences;
  for (auto& [name, source] : sources) {
    const auto [place, is_new] = entries_.try_emplace(name);
    if (is_new) place->second.wanted = settings_.only.empty() || std::ranges::contains(settings_.only, name);
    place->second.source = std::move(source);
    place->second.absences = 0;
  }
}

void Repository::load_all() {
  for (auto& [name, entry] : entries_) {
    if (entry.wanted) update(name, entry, "");
  }
  if (entries_.empty()) log("there is no model yet: no .engine, .plan, .trt or .onnx file, and no Triton model folder");
  started_ = true;
}

void Repository::poll() noexcept {
  try {
    look();
    last_complaint_.clear();
  } catch (const std::exception& error) {
    if (std::exchange(last_complaint_, error.what()) != error.what()) log(error.what());
    return;
  }
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [name, entry] = *next++;
    try {
      if (entry.absences >= 2 && is_removed(entry.source)) {
        log(fmt::format("'{}' has gone from its folder, and is served no more", name));
        const std::unique_lock lock(mutex_);
        entries_.erase(std::prev(next));
        continue;
      }
      if (entry.absences == 2) log(fmt::format("'{}' cannot be looked for, and stays as it is", name));
      const std::string stamp = stamp_of(entry.source.path, whole_folder);
      const bool settled = std::exchange(entry.seen, stamp) == stamp;
      if (entry.wanted && settled && !stamp.empty() && stamp != entry.tried) update(name, entry, entry.config);
    } catch (const std::exception& error) {
      log(error.what());
    }
  }
}

void Repository::load(const std::string& name, const std::string& config) {
  look();
  // A client's name is only ever a key to what was found, and never part of a path.
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(Code::invalid, "failed to load '{}': the repository has no such model", name);
  update(name, found->second, config);
}

void Repository::unload(const std::string& name) {
  const std::unique_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  found->second.wanted = false;
  found->second.versions.clear();
  found->second.reason = "unloaded";
}

void Repository::update(const std::string& name, Entry& entry, const std::string& config) {
  entry.tried = stamp_of(entry.source.path, whole_folder);
  {
    const std::unique_lock lock(mutex_);
    entry.loading = true;
  }
  try {
    Versions versions = open_versions(name, entry, config);
    const std::unique_lock lock(mutex_);
    entry.versions = std::move(versions);
    entry.config = config;
    entry.reason.clear();
    entry.loading = false;
    entry.wanted = true;
  } catch (const std::exception& error) {
    const std::string cause = failure_from(error).what();
    const std::unique_lock lock(mutex_);
    entry.loading = false;
    entry.reason = fmt::format("failed to load '{}'{}: {}", name,
                               entry.versions.empty() ? "" : ", so what was loaded before still serves", cause);
    throw Failure(Code::invalid, entry.reason);
  }
}

Repository::Versions Repository::open_versions(const std::string& name, const Entry& entry,
                                               const std::string& replacement) const {
  const Source& source = entry.source;
  const bool is_folder = source.kind == Source::Kind::folder;
  const Config config(name, is_folder ? source.path : "", replacement);
  if (const std::vector<std::string> unused = config.unused(); !unused.empty()) {
    log(fmt::format("{}: Treadle tunes itself, and has no need of {}", name, fmt::join(unused, ", ")));
  }
  Versions versions;
  for (const auto& [number, file] : is_folder ? config.versions() : decltype(config.versions()){{1, source.path}}) {
    std::string stamp = stamp_of(source.path, 0) + replacement;
    if (is_folder) stamp += stamp_of(source.path / std::to_string(number), whole_folder - 1);
    const auto old = entry.versions.find(number);
    if (old != entry.versions.end() && old->second->stamp == stamp && old->second->model.healthy()) {
      versions[number] = old->second;
      continue;
    }
    Model model = open_(settings_, name, source, file);
    Interface face = interface_of(model, config, file);
    if (face.sequences && !face.sequences->state.empty()) (void)model.sequence(face.sequences->state);  // As a check.
    log(fmt::format("loaded '{}', version {}: {}", name, number, model.describe()));
    versions[number] =
        Served(new ServedModel{{}, name, std::to_string(number), std::move(model), std::move(face), stamp},
               [this](const ServedModel* unused) { defer_([unused] { delete unused; }); });
  }
  return versions;
}

}  // namespace treadle::server
