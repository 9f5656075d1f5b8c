#include "vision/search.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

#include "vision/on_card.hpp"

namespace treadle::vision {

std::vector<float> search_on_host(const Search& search) {
  const Head& head = search.head;
  std::vector<Candidate> candidates;
  int number = 0;
  for (const Level& level : std::span(head.levels, head.level_count)) {
    Candidate candidate{};
    for (int anchor = 0; anchor < level.anchors; ++anchor, ++number) {
      if (nominate(search, level, anchor, number, candidate)) candidates.push_back(candidate);
    }
  }
  std::ranges::sort(candidates, std::greater(), &Candidate::rank);

  std::vector<Candidate> survivors;
  std::vector<float> results;
  for (const Candidate& candidate : candidates) {
    if (std::ssize(survivors) == search.most_results) break;
    const auto covers = [&](const Candidate& better) { return suppresses(better, candidate, search.overlap); };
    if (std::ranges::any_of(survivors, covers)) continue;
    survivors.push_back(candidate);
    results.resize(results.size() + head.floats_per_result());
    report(search, candidate, &*(results.end() - head.floats_per_result()));
  }
  return results;
}

std::vector<float> search_on_card(const Search& search, runtime::Card& card, void* stream) {
  using namespace std::chrono_literals;
  const std::size_t anchors = search.head.anchors();
  const std::size_t most = std::min<std::size_t>(anchors, search.most_results);
  const std::size_t width = search.head.floats_per_result();
  const device::Handle scratch = card.allocate(device::Memory::card, (anchors + most + 1) * sizeof(Candidate));
  const device::Handle pinned = card.allocate(device::Memory::pinned, (most * width + 1) * sizeof(float));
  const SearchLaunch launch{.search = search,
                            .scratch = static_cast<Candidate*>(scratch.get()),
                            .results = static_cast<float*>(pinned.get()) + 1,
                            .count = static_cast<int*>(pinned.get())};
  const std::atomic_ref count(*launch.count);
  count = -1;
  launch_kernel(card, "treadle_find_boxes", {.threads = {SearchLaunch::threads, 1}}, launch, stream);
  // It usually ends sooner than a sleeping thread could be woken.
  for (const Time until = Clock::now() + 100us; count < 0 && Clock::now() < until;) std::this_thread::yield();
  if (count < 0) card.device().drain(stream);
  return {launch.results, launch.results + count * width};
}

}  // namespace treadle::vision
