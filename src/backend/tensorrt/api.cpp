#include "backend/tensorrt/api.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <mutex>
#include <utility>

#include "treadle/errors.hpp"

namespace treadle::backend::trt {
namespace {

std::mutex provider_mutex;

// Never destroyed: it may hold Python objects, which must not be touched after the interpreter has gone.
Provider& provider() {
  static auto* const current = new Provider(open_sdk);
  return *current;
}

}  // namespace

void throw_refusal(std::string_view what, std::string_view reported) {
  const std::string message = fmt::format("{} failed{}{}", what, reported.empty() ? "" : ": ", reported);
  for (const std::string_view sign : {"out of memory", "OutOfMemory", "FAILED_ALLOCATION"}) {
    if (!reported.contains(sign)) continue;
    constexpr std::string_view size_follows = "Requested size was ";
    const std::size_t at = message.find(size_follows);
    throw OutOfMemory(message,
                      at == std::string::npos ? 0 : std::strtoull(&message[at + size_follows.size()], nullptr, 10));
  }
  throw ModelError(message);
}

void set_provider(Provider replacement) {
  const std::scoped_lock lock(provider_mutex);
  std::swap(provider(), replacement);
}

std::shared_ptr<Library> find_library() {
  std::unique_lock lock(provider_mutex);
  const Provider find = provider();
  lock.unlock();
  return find();
}

}  // namespace treadle::backend::trt
