// Reductions over the lanes of a warp, and the search of a histogram that they hold. Every lane
// must call these functions, and every lane gets the result.
#pragma once

#include "cuda/select/primitives.h"

namespace dimwise::DIMWISE_TARGET::selection {

__device__ __forceinline__ int own_lane() { return int(threadIdx.x) % kWarp; }
__device__ __forceinline__ int own_warp() { return int(threadIdx.x) / kWarp; }

enum class Fold : uint8_t { Sum, Min, Max };

template <Fold Kind, class T>
__device__ __forceinline__ T fold_warp(T x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    x = Kind == Fold::Sum   ? __reduce_add_sync(~0u, x)
        : Kind == Fold::Min ? __reduce_min_sync(~0u, x)
                            : __reduce_max_sync(~0u, x);
  } else
#endif
  {
    DIMWISE_UNROLL
    for (int gap = 1; gap < kWarp; gap *= 2) {
      const T other = shuffle(x, own_lane() ^ gap);
      x = Kind == Fold::Sum ? x + other : Kind == Fold::Min ? min(x, other) : max(x, other);
    }
  }
  return x;
}

// Each lane holds the count of one bin. Returns the lane whose bin has `rank`, and makes `rank`
// count from the start of that bin. A rank beyond the total, which only an input that is modified
// during the call can cause, gives lane 0.
template <class Count>
__device__ __forceinline__ int find_bin(Count count, Count& rank) {
  Count through = count;
  DIMWISE_UNROLL
  for (int gap = 1; gap < kWarp; gap *= 2) {
    const Count earlier = shuffle(through, (own_lane() - gap) & (kWarp - 1));
    if (own_lane() >= gap) through += earlier;
  }
  const int lane = max(first_lane(ballot(rank < through)), 0);
  rank -= shuffle(Count(through - count), lane);
  return lane;
}

}  // namespace dimwise::DIMWISE_TARGET::selection
