// Checks the offsets of groups inside a kernel that reads them through core/segments.h.
#pragma once

#include "core/segments.h"
#include "cuda/platform.h"

namespace dimwise::DIMWISE_TARGET {

// Each of `threads` threads calls this function with its own number.
__device__ __forceinline__ void assert_offsets(const Segments& segments, int64_t thread,
                                               int64_t threads) {
  const int64_t* const offsets = segments.offsets;
  for (int64_t g = thread; offsets && g <= segments.groups; g += threads) {
    if (offsets[g] < (g > 0 ? offsets[g - 1] : 0) || offsets[g] > segments.length)
      fail("offsets must lie within the length, and never decrease");
  }
}

}  // namespace dimwise::DIMWISE_TARGET
