#include "runtime/loading/sources.hpp"

#include <algorithm>
#include <utility>

namespace treadle::runtime {
namespace {

thread_local const SourceWatch::Listener* current_listener = nullptr;

}  // namespace

SourceWatch::SourceWatch(Listener listener)
    : listener_(std::move(listener)), outer_(std::exchange(current_listener, &listener_)) {}

SourceWatch::~SourceWatch() { current_listener = outer_; }

void SourceWatch::tell(const std::filesystem::path& file) {
  if (current_listener != nullptr) (*current_listener)(file);
}

backend::ModelFile read_model(const std::filesystem::path& path) {
  backend::ModelFile file = backend::ModelFile::read(path);
  SourceWatch::tell(path);
  // Finding them takes a pass over the whole file.
  if (current_listener != nullptr) std::ranges::for_each(file.weight_files(), SourceWatch::tell);
  return file;
}

}  // namespace treadle::runtime
