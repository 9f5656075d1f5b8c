// The steps before and after a model. Loaded by name; the arithmetic is in the headers.
#include "vision/boxes.hpp"
#include "vision/warp.hpp"

using namespace treadle::vision;

// A thread for each pixel of the result, and blockIdx.z for the warp.
extern "C" __global__ void treadle_warp(const __grid_constant__ WarpLaunch launch) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (column < launch.target.width && row < launch.target.height)
    warp_pixel(launch.warps[blockIdx.z], launch.target, column, row);
}

// One block, which leaves the card to the models. Few candidates survive, so in place of a sort each round finds the
// best one left, and drops those that it suppresses.
extern "C" __global__ void __launch_bounds__(SearchLaunch::threads)
    treadle_find_boxes(const __grid_constant__ SearchLaunch launch) {
  const Search& search = launch.search;
  Candidate* const candidates = launch.scratch;
  Candidate* const survivors = candidates + search.head.anchors();
  __shared__ int nominated;
  __shared__ unsigned long long best_ranks[2];
  __shared__ Candidate best;
  if (threadIdx.x == 0) nominated = best_ranks[0] = best_ranks[1] = 0;
  __syncthreads();

  for (int i = 0, first = 0; i < search.head.level_count; first += search.head.levels[i++].anchors) {
    const Level& level = search.head.levels[i];
    for (int anchor = threadIdx.x; anchor < level.anchors; anchor += blockDim.x) {
      Candidate candidate;
      if (nominate(search, level, anchor, first + anchor, candidate)) candidates[atomicAdd(&nominated, 1)] = candidate;
    }
  }
  __syncthreads();

  int count = 0;
  for (; count < search.most_results; ++count) {
    unsigned long long own_rank = 0;
    int own = 0;
    for (int i = threadIdx.x; i < nominated; i += blockDim.x) {
      Candidate& candidate = candidates[i];
      if (candidate.rank == 0) continue;
      if (count > 0 && suppresses(best, candidate, search.overlap)) {
        candidate.rank = 0;
      } else if (candidate.rank > own_rank) {
        own_rank = candidate.rank;
        own = i;
      }
    }
    unsigned long long rank = own_rank;
    for (int lanes = 16; lanes > 0; lanes /= 2) rank = max(rank, __shfl_xor_sync(~0U, rank, lanes));
    if (rank != 0 && rank == own_rank) atomicMax(&best_ranks[count % 2], rank);
    __syncthreads();
    rank = best_ranks[count % 2];
    if (rank == 0) break;
    if (rank == own_rank) {
      survivors[count] = best = candidates[own];
      candidates[own].rank = 0;
      best_ranks[(count + 1) % 2] = 0;
    }
    __syncthreads();
  }

  for (int i = threadIdx.x; i < count; i += blockDim.x)
    report(search, survivors[i], launch.results + std::int64_t{i} * search.head.floats_per_result());
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  *static_cast<volatile int*>(launch.count) = count;
}
