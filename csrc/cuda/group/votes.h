// Votes and barriers among the lanes of one warp. Without nvcc, the tests' emulator supplies them.
#pragma once

#include <bit>

#include "cuda/platform.h"

#ifdef __CUDACC__
namespace dimwise::DIMWISE_TARGET::segmented {

// Returns a bit for each lane whose `vote` is true. Every lane must call this function.
__device__ __forceinline__ uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
// Orders the warp's earlier accesses to shared memory before its later ones.
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
__device__ __forceinline__ int count_bits(uint32_t x) { return __popc(x); }
__device__ __forceinline__ int bit_width(uint32_t x) { return 32 - __clz(int(x)); }

}  // namespace dimwise::DIMWISE_TARGET::segmented
#else
#include "emulator/votes.h"
#endif

namespace dimwise::DIMWISE_TARGET::segmented {

// Returns the lanes that are `present` and have the same low `bits` of `key` as the calling lane.
// Every lane must call this function.
__device__ __forceinline__ uint32_t lanes_with_same(uint32_t key, int bits, bool present) {
  uint32_t peers = ballot(present);
  DIMWISE_NO_UNROLL
  for (int bit = 0; bit < bits; ++bit) {
    const bool is_set = key >> bit & 1;
    peers &= ballot(is_set) ^ (is_set ? 0 : ~0u);
  }
  return peers;
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
