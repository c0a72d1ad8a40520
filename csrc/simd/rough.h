// Approximate 1 / x, 2^x and log2(x) of a float32, each one instruction of a GPU's special function
// unit. They are accurate to about 2 ulp, and treat subnormal numbers as 0. On a CPU they are the
// standard library's functions.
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

DIMWISE_ROUGH(approx_reciprocal, rcp, 1 / x)
DIMWISE_ROUGH(approx_exp2, ex2, ::exp2f(x))
// Near x = 1, approx_log2() has an absolute error of 2^-22, which is a large relative one.
DIMWISE_ROUGH(approx_log2, lg2, ::log2f(x))

#undef DIMWISE_ROUGH

}  // namespace dimwise::DIMWISE_TARGET
