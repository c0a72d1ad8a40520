// Merging and scanning across a team's depth. Every thread of the block must call these, and the
// order of the merges depends on nothing but the team's shape.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// A team is a stack of layers: warps, or rows of its width if that is more. States pass between
// layers at the start of shared memory, which has this many for them.
inline int exchanged_states(const Teams& teams) {
  if (teams.depth() == 1 || teams.threads() <= kWarp) return 0;
  return int(tuning().block_threads) / max(teams.width(), int{kWarp}) * teams.width();
}

template <class State>
struct Layers {
  const Teams& teams;
  int bits = max(teams.width_bits, 5);  // of the threads in one
  int count = teams.threads() >> bits;
  int own = int(threadIdx.x) >> bits;  // in the block

  __device__ __forceinline__ State& operator[](int layer) const {
    return reinterpret_cast<State*>(shared_memory())[(layer << teams.width_bits) + teams.across()];
  }
};

template <class A, class State>
__device__ __forceinline__ State merged(const A& accumulator, State earlier, const State& later) {
  accumulator.merge(earlier, later);
  return earlier;
}

// The team's state of each column, in the threads that are first along the dim.
template <class A, class State>
__device__ __forceinline__ State merge_team(const A& accumulator, State state, const Teams& teams) {
  if (teams.depth_bits == 0) return state;
  const int lane = int(threadIdx.x) % kWarp;
  DIMWISE_NO_UNROLL
  for (int gap = teams.width(); gap < min(teams.threads(), int{kWarp}); gap *= 2) {
    DIMWISE_PATH("merge in a warp");
    accumulator.merge(state, shuffle(state, lane ^ gap));
  }
  if (teams.threads() <= kWarp) return state;

  DIMWISE_PATH("merge across warps");
  const Layers<State> layers{teams};
  if (lane < teams.width()) layers[layers.own] = state;
  __syncthreads();
  if (teams.along() == 0) {
    DIMWISE_NO_UNROLL
    for (int i = 1; i < layers.count; ++i) accumulator.merge(state, layers[layers.own + i]);
  }
  __syncthreads();  // before the next call overwrites them
  return state;
}

template <class State>
struct Prefixes {
  State before, after;  // the totals up to the two ends of a stretch
};

// Scans the threads' totals on top of `carry`, which becomes the total up to the end of the team.
//
// One thread's `after` is the next one's `before`, bit for bit. And each prefix is a fixed total on
// the left plus a prefix of what is right of it (Sklansky's network, then a left fold). Rounding
// cannot reorder those, so sums of non-negative totals never decrease from thread to thread.
template <class A, class State>
__device__ __forceinline__ Prefixes<State> scan_team(const A& accumulator, State total,
                                                     State& carry, const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp;
  const int width = min(teams.width(), int{kWarp}), span = min(teams.threads(), int{kWarp});
  const int across = lane & (width - 1);
  DIMWISE_NO_UNROLL
  for (int gap = width; gap < span; gap *= 2) {
    DIMWISE_PATH("scan in a warp");
    const State left = shuffle(total, (lane & -2 * gap) + gap - width + across);
    if (lane & gap) total = merged(accumulator, left, total);
  }

  const int last_lane = (lane & -span) + span - width + across;
  const bool has_layers = teams.depth_bits > 0 && teams.threads() > kWarp;
  State base = carry;
  if (has_layers) {
    DIMWISE_PATH("scan across warps");
    const Layers<State> layers{teams};
    if (lane == last_lane) layers[layers.own] = total;
    __syncthreads();
    const int first = layers.own & -layers.count;
    DIMWISE_NO_UNROLL
    for (int layer = first; layer < first + layers.count; ++layer) {
      if (layer == layers.own) base = carry;
      accumulator.merge(carry, layers[layer]);
    }
    __syncthreads();  // before the next call overwrites them
  }

  const State after = merged(accumulator, base, total);
  if (!has_layers) carry = shuffle(after, last_lane);
  const State before = shuffle(after, (lane - width) & (kWarp - 1));
  return {(lane & (span - 1)) < width ? base : before, after};
}

}  // namespace dimwise::DIMWISE_TARGET
