// What a GPU's special function unit gives in one instruction, to about 2 ulp of float32. Subnormal
// numbers count as 0. On a CPU these are the exact functions.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

#ifdef __CUDA_ARCH__
#define DIMWISE_ROUGH(name, instruction, exact)                     \
  DIMWISE_INLINE float name(float x) {                              \
    asm(#instruction ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                                       \
  }
#elif !defined(DIMWISE_ROUGH)  // The emulator defines its own, with the errors of the hardware.
#define DIMWISE_ROUGH(name, instruction, exact) \
  DIMWISE_INLINE float name(float x) { return exact; }
#endif

DIMWISE_ROUGH(rough_inverse, rcp, 1 / x)
DIMWISE_ROUGH(rough_exp2, ex2, ::exp2f(x))
DIMWISE_ROUGH(rough_log2, lg2, ::log2f(x))  // near 1, to 2^-22 and not relatively

#undef DIMWISE_ROUGH

}  // namespace dimwise::DIMWISE_TARGET
