// Merges and scans across the depth of a team (see tiling.h). Each thread passes in one state, and
// gets back the team's total or its own prefix. Every thread of the block must call these
// functions. The order of the merges depends only on the team's shape, so results are reproducible.
#pragma once

#include "cuda/tiling.h"

namespace dimwise::DIMWISE_TARGET {

// The number of states for which a kernel must reserve the start of its shared memory.
//
// A team of more than one warp is a stack of layers. A layer is a warp, or one row of the team if
// the team is wider than a warp. Each layer passes on one state for each column.
inline int exchanged_states(const Teams& teams) {
  if (teams.depth() == 1 || teams.threads() <= kWarp) return 0;
  return int(tuning().block_threads) / max(teams.width(), int{kWarp}) * teams.width();
}

// The layers' states in shared memory, for the calling thread's column.
template <class State>
struct Layers {
  const Teams& teams;
  int bits = max(teams.width_bits, 5);  // log2 of the threads in a layer
  int count = teams.threads() >> bits;  // the layers in a team
  int own = int(threadIdx.x) >> bits;   // the thread's layer, numbered through the block

  __device__ __forceinline__ State& operator[](int layer) const {
    return reinterpret_cast<State*>(shared_memory())[(layer << teams.width_bits) + teams.across()];
  }
};

template <class A, class State>
__device__ __forceinline__ State merged(const A& accumulator, State earlier, const State& later) {
  accumulator.merge(earlier, later);
  return earlier;
}

// Returns the team's total for each column. Only the threads with along() == 0 get a valid result.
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
  __syncthreads();  // before the next call overwrites the layers' states
  return state;
}

template <class State>
struct Prefixes {
  State before, after;  // the totals up to the start and to the end of a stretch
};

// Scans the threads' totals, starting from `carry`, and advances `carry` past the whole team.
//
// A warp scans by Sklansky's network, and the layers' totals are then folded from the left. So one
// thread's `after` is the next thread's `before`, bit for bit, and each prefix is a fixed total on
// the left merged with a prefix of the remaining threads. Rounding is monotonic, so sums of
// non-negative totals never decrease from one thread to the next.
template <class A, class State>
__device__ __forceinline__ Prefixes<State> scan_team(const A& accumulator, State total,
                                                     State& carry, const Teams& teams) {
  const int lane = int(threadIdx.x) % kWarp;
  const int width = min(teams.width(), int{kWarp}), span = min(teams.threads(), int{kWarp});
  const int across = lane & (width - 1);
  DIMWISE_NO_UNROLL
  for (int gap = width; gap < span; gap *= 2) {
    DIMWISE_PATH("scan in a warp");
    // In each aligned group of 2 * gap lanes, the upper half takes in the lower half's total, which
    // the last row of the lower half holds.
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
    __syncthreads();  // before the next call overwrites the layers' states
  }

  const State after = merged(accumulator, base, total);
  if (!has_layers) carry = shuffle(after, last_lane);
  const State before = shuffle(after, (lane - width) & (kWarp - 1));
  return {(lane & (span - 1)) < width ? base : before, after};
}

}  // namespace dimwise::DIMWISE_TARGET
