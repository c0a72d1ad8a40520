// Merging and scanning across a team's depth. Every thread of the block must call these, and the
// order of the merges depends on nothing but the team's shape.
#pragma once

#include "cuda/geometry.h"

namespace dimwise::DIMWISE_TARGET {

// One summary for each column of each warp.
template <class Summary>
struct WarpSummaries {
  Summary of[kMaxBlockThreads / kWarp][kWarp];
};

template <class Summary>
__device__ __forceinline__ Summary merged(Summary earlier, const Summary& later) {
  earlier.merge(later);
  return earlier;
}

// The team's summary of each column, in the threads that are first along the dim.
template <class Reducer, class Summary>
__device__ __forceinline__ Summary merge_team(const Reducer& reducer, Summary summary,
                                              const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp, warp = int(threadIdx.x) / kWarp;
  DIMWISE_NO_UNROLL
  for (int gap = teams.width; gap < min(teams.threads(), int{kWarp}); gap *= 2) {
    DIMWISE_PATH("merge in a warp");
    reducer.merge(summary, shuffle(summary, lane ^ gap));
  }
  if (teams.threads() <= kWarp) return summary;

  DIMWISE_PATH("merge across warps");
  DIMWISE_SHARED(WarpSummaries<Summary>, warps);
  if (lane < teams.width) warps.of[warp][lane] = summary;
  __syncthreads();
  if (teams.along() == 0) {
    DIMWISE_NO_UNROLL
    for (int w = 1; w < teams.threads() / kWarp; ++w) {
      reducer.merge(summary, warps.of[warp + w][lane]);
    }
  }
  __syncthreads();  // before the next call overwrites them
  return summary;
}

template <class Total>
struct Prefixes {
  Total before, after;  // the totals up to the two ends of a thread's stretch
};

// Scans the threads' totals on top of `carry`, which becomes the total up to the end of the team.
//
// One thread's `after` is the next one's `before`, bit for bit. And each prefix is a fixed total on
// the left plus a prefix of what is right of it (Sklansky's network, then a left fold). Rounding
// cannot reorder those, so sums of non-negative totals never decrease from thread to thread.
template <class Total>
__device__ __forceinline__ Prefixes<Total> scan_team(Total total, Total& carry,
                                                     const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp, warp = int(threadIdx.x) / kWarp;
  const int across = teams.across(), span = min(teams.threads(), int{kWarp});
  DIMWISE_NO_UNROLL
  for (int gap = teams.width; gap < span; gap *= 2) {
    DIMWISE_PATH("scan in a warp");
    const Total left = shuffle(total, (lane & -2 * gap) + gap - teams.width + across);
    if (lane & gap) total = merged(left, total);
  }

  const int last_lane = (lane & -span) + span - teams.width + across;
  Total base = carry;
  if (teams.threads() > kWarp) {
    DIMWISE_PATH("scan across warps");
    DIMWISE_SHARED(WarpSummaries<Total>, warps);
    if (lane == last_lane) warps.of[warp][across] = total;
    __syncthreads();
    const int count = teams.threads() / kWarp, first = warp & -count;
    DIMWISE_NO_UNROLL
    for (int w = first; w < first + count; ++w) {
      if (w == warp) base = carry;
      carry.merge(warps.of[w][across]);
    }
    __syncthreads();  // before the next call overwrites them
  }

  const Total after = merged(base, total);
  if (teams.threads() <= kWarp) carry = shuffle(after, last_lane);
  const Total before = shuffle(after, (lane - teams.width) & (kWarp - 1));
  return {(lane & (span - 1)) < teams.width ? base : before, after};
}

}  // namespace dimwise::DIMWISE_TARGET
