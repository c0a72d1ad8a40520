// 1 / x and 1 / sqrt(x) in float64, to about an ulp, for a positive and normal x. Any other x gives
// NaN or a meaningless number.
//
// A GPU's division and square root are long sequences with a branch for special operands. These
// take the hardware's 20-bit estimate and one step of third order, which triples its digits.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// Where there is no such instruction, the estimate is the exact result cut to the same 20 bits.
#ifdef __CUDA_ARCH__
#define DIMWISE_ESTIMATE(instruction, y, exact) \
  asm(#instruction ".approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x))
#else
#define DIMWISE_ESTIMATE(instruction, y, exact) y = from_bits(to_bits(exact) & ~uint64_t{0} << 32)
#endif

// With e = 1 - x y, the result is y / (1 - e) = y (1 + e + e^2 + ...).
template <class V>
DIMWISE_INLINE V refined_reciprocal(const V& x) {
  V y;
  DIMWISE_ESTIMATE(rcp, y, V(1) / x);
  const V e = mul_add(-x, y, V(1));
  return mul_add(y, mul_add(e, e, e), y);
}

// With e = 1 - x y^2, the result is y / sqrt(1 - e) = y (1 + e / 2 + 3 e^2 / 8 + ...).
template <class V>
DIMWISE_INLINE V refined_reciprocal_root(const V& x) {
  V y;
  DIMWISE_ESTIMATE(rsqrt, y, V(1) / sqrt(x));
  const V e = mul_add(-x, y * y, V(1));
  return mul_add(y * e, mul_add(e, V(0.375), V(0.5)), y);
}

#undef DIMWISE_ESTIMATE

}  // namespace dimwise::DIMWISE_TARGET
