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

// Returns the lanes that are `present` and have the same `key` as the calling lane, which must fit
// `bits`. Every lane must call this function.
__device__ __forceinline__ uint32_t lanes_with_same(uint32_t key, int bits, bool present) {
  uint32_t peers = ballot(present);
  DIMWISE_NO_UNROLL
  for (; bits > 0; bits -= 4, key >>= 4) {
    DIMWISE_UNROLL
    for (int bit = 0; bit < 4; ++bit) {
      const bool is_set = key & 1u << bit;
      const uint32_t votes = ballot(is_set);
      peers &= is_set ? votes : ~votes;
    }
  }
  return peers;
}

}  // namespace dimwise::DIMWISE_TARGET::segmented
