// Votes and barriers among the lanes of one warp, and the bit operations that read their results.
// Without nvcc, the tests' emulator supplies the same functions.
#pragma once

#include "cuda/platform.h"

#ifdef __CUDACC__
namespace dimwise::DIMWISE_TARGET {

// Every lane of the warp must call these three.

// Orders the warp's earlier accesses to shared memory before its later ones.
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
// Returns a bit for each lane whose `vote` is true.
__device__ __forceinline__ uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
// Returns a bit for each lane that has the same `value` as the calling lane.
__device__ __forceinline__ uint32_t match_any(int value) { return __match_any_sync(~0u, value); }

__device__ __forceinline__ int count_bits(uint32_t x) { return __popc(x); }
// The lowest lane in a set, or -1 if the set is empty.
__device__ __forceinline__ int first_lane(uint32_t lanes) { return __ffs(int(lanes)) - 1; }
__device__ __forceinline__ int bit_width(uint32_t x) { return 32 - __clz(int(x)); }
__device__ __forceinline__ int bit_width(uint64_t x) { return 64 - __clzll(int64_t(x)); }

}  // namespace dimwise::DIMWISE_TARGET
#else
#include "emulator/votes.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// Returns the lanes that are `present` and have the same `key` as the calling lane, which must fit
// `bits`. Unlike match_any(), it takes the same time however many distinct keys the warp has. Every
// lane must call this function.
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

}  // namespace dimwise::DIMWISE_TARGET
