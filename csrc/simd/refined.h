// 1 / x and 1 / sqrt(x) in float64, to about an ulp, for a positive and normal x. Any other x gives
// NaN or a meaningless number.
//
// A GPU's division and square root are long sequences with a branch for special operands, and a
// CPU's take the time of some twenty multiplications. These refine an estimate instead, by a
// series:
//
//   with e = 1 - x y,     1 / x       = y (1 + e + e^2 + e^3 + ...)
//   with e = 1 - x y^2,   1 / sqrt(x) = y (1 + e / 2 + 3 e^2 / 8 + 5 e^3 / 16 + ...)
#pragma once

#ifdef DIMWISE_GPU
#include "simd/lanes.h"
#else
#include "simd/vec.h"
#endif

namespace dimwise::DIMWISE_TARGET {

// The second series, up to e^Order.
template <int Order, class V>
DIMWISE_INLINE V improved_reciprocal_root(const V& x, const V& y) {
  const V e = mul_add(-x, y * y, V(1));
  return mul_add(y * e, mul_add(e, Order == 2 ? V(0.375) : mul_add(e, V(0.3125), V(0.375)), V(0.5)),
                 y);
}

#ifdef DIMWISE_GPU

// The hardware's estimates have 20 bits. Without them, the exact result is cut to as many.
#ifdef __CUDA_ARCH__
#define DIMWISE_ESTIMATE(instruction, y, exact) \
  asm(#instruction ".approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x))
#else
#define DIMWISE_ESTIMATE(instruction, y, exact) y = from_bits(to_bits(exact) & ~uint64_t{0} << 32)
#endif

template <class V>
DIMWISE_INLINE V refined_reciprocal(const V& x) {
  V y;
  DIMWISE_ESTIMATE(rcp, y, V(1) / x);
  const V e = mul_add(-x, y, V(1));
  return mul_add(y, mul_add(e, e, e), y);
}

template <class V>
DIMWISE_INLINE V refined_reciprocal_root(const V& x) {
  V y;
  DIMWISE_ESTIMATE(rsqrt, y, V(1) / sqrt(x));
  return improved_reciprocal_root<2>(x, y);
}

#undef DIMWISE_ESTIMATE

// The square root, with at least the digits that rounding it to float32 needs.
template <class V>
DIMWISE_INLINE V root_for_float(const V& x) {
  return x * refined_reciprocal_root(x);
}

#elif defined(__AVX512F__)

// These estimates have 14 bits, and give a scalar the same bits as a lane.
DIMWISE_INLINE Doubles estimate_reciprocal(const Doubles& x) {
  DIMWISE_EACH_REGISTER(double, _mm512_rcp14_pd(x.part[r]));
}
DIMWISE_INLINE Doubles estimate_reciprocal_root(const Doubles& x) {
  DIMWISE_EACH_REGISTER(double, _mm512_rsqrt14_pd(x.part[r]));
}
DIMWISE_INLINE double estimate_reciprocal(double x) { return _mm_rcp14_pd(_mm_set1_pd(x))[0]; }
DIMWISE_INLINE double estimate_reciprocal_root(double x) {
  return _mm_rsqrt14_pd(_mm_set1_pd(x))[0];
}

template <class V>
DIMWISE_INLINE V refined_reciprocal(const V& x) {
  const V y = estimate_reciprocal(x), e = mul_add(-x, y, V(1));
  return mul_add(y, mul_add(e, mul_add(e, e, e), e), y);
}
template <class V>
DIMWISE_INLINE V refined_reciprocal_root(const V& x) {
  return improved_reciprocal_root<3>(x, estimate_reciprocal_root(x));
}
// One step of Newton's method leaves an error below 2^-27.
template <class V>
DIMWISE_INLINE V root_for_float(const V& x) {
  const V y = estimate_reciprocal_root(x), root = x * y;
  return mul_add(mul_add(-root, root, x), y * V(0.5), root);
}

#else

// Other processors have no float64 estimate, and making one takes longer than their divider does.
template <class V>
DIMWISE_INLINE V refined_reciprocal(const V& x) {
  return V(1) / x;
}
template <class V>
DIMWISE_INLINE V refined_reciprocal_root(const V& x) {
  return V(1) / sqrt(x);
}
template <class V>
DIMWISE_INLINE V root_for_float(const V& x) {
  return sqrt(x);
}

#endif

// dividend / divisor, from the divisor's reciprocal. The correction makes a quotient that fits a
// float64 exact (Markstein, "Computation of elementary functions on the IBM RISC System/6000
// processor", 1990). That needs a fused multiply-add.
template <class V>
DIMWISE_INLINE V quotient_from(const V& dividend, const V& divisor, const V& reciprocal) {
#if !defined(DIMWISE_GPU) && !defined(__FMA__) && !defined(__aarch64__)
  return (void)reciprocal, dividend / divisor;
#else
  const V guess = dividend * reciprocal;
  return mul_add(mul_add(-guess, divisor, dividend), reciprocal, guess);
#endif
}

}  // namespace dimwise::DIMWISE_TARGET
