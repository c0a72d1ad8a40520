// Merging and scanning across a team's depth. Every thread of the block must call these, and the
// order of the merges depends on nothing but the team's shape.
#pragma once

#include "cuda/geometry.h"

namespace dimwise::DIMWISE_TARGET {

// One state for each column of each warp.
template <class State>
struct WarpStates {
  State of[kMaxBlockThreads / kWarp][kWarp];
};

template <class A, class State>
__device__ __forceinline__ State merged(const A& accumulator, State earlier, const State& later) {
  accumulator.merge(earlier, later);
  return earlier;
}

// The team's state of each column, in the threads that are first along the dim.
template <class A, class State>
__device__ __forceinline__ State merge_team(const A& accumulator, State state, const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp, warp = int(threadIdx.x) / kWarp;
  DIMWISE_NO_UNROLL
  for (int gap = teams.width; gap < min(teams.threads(), int{kWarp}); gap *= 2) {
    DIMWISE_PATH("merge in a warp");
    accumulator.merge(state, shuffle(state, lane ^ gap));
  }
  if (teams.threads() <= kWarp) return state;

  DIMWISE_PATH("merge across warps");
  DIMWISE_SHARED(WarpStates<State>, warps);
  if (lane < teams.width) warps.of[warp][lane] = state;
  __syncthreads();
  if (teams.along() == 0) {
    DIMWISE_NO_UNROLL
    for (int w = 1; w < teams.threads() / kWarp; ++w) {
      accumulator.merge(state, warps.of[warp + w][lane]);
    }
  }
  __syncthreads();  // before the next call overwrites them
  return state;
}

template <class State>
struct Prefixes {
  State before, after;  // the totals up to the two ends of a thread's stretch
};

// Scans the threads' totals on top of `carry`, which becomes the total up to the end of the team.
//
// One thread's `after` is the next one's `before`, bit for bit. And each prefix is a fixed total on
// the left plus a prefix of what is right of it (Sklansky's network, then a left fold). Rounding
// cannot reorder those, so sums of non-negative totals never decrease from thread to thread.
template <class A, class State>
__device__ __forceinline__ Prefixes<State> scan_team(const A& accumulator, State total,
                                                     State& carry, const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp, warp = int(threadIdx.x) / kWarp;
  const int across = teams.across(), span = min(teams.threads(), int{kWarp});
  DIMWISE_NO_UNROLL
  for (int gap = teams.width; gap < span; gap *= 2) {
    DIMWISE_PATH("scan in a warp");
    const State left = shuffle(total, (lane & -2 * gap) + gap - teams.width + across);
    if (lane & gap) total = merged(accumulator, left, total);
  }

  const int last_lane = (lane & -span) + span - teams.width + across;
  State base = carry;
  if (teams.threads() > kWarp) {
    DIMWISE_PATH("scan across warps");
    DIMWISE_SHARED(WarpStates<State>, warps);
    if (lane == last_lane) warps.of[warp][across] = total;
    __syncthreads();
    const int count = teams.threads() / kWarp, first = warp & -count;
    DIMWISE_NO_UNROLL
    for (int w = first; w < first + count; ++w) {
      if (w == warp) base = carry;
      accumulator.merge(carry, warps.of[w][across]);
    }
    __syncthreads();  // before the next call overwrites them
  }

  const State after = merged(accumulator, base, total);
  if (teams.threads() <= kWarp) carry = shuffle(after, last_lane);
  const State before = shuffle(after, (lane - teams.width) & (kWarp - 1));
  return {(lane & (span - 1)) < teams.width ? base : before, after};
}

}  // namespace dimwise::DIMWISE_TARGET
