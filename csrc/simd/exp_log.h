// Branch-free exp and log1p on float64 lanes, and the exponent arithmetic beneath them.
// They are within 2 ulp of float64. Without `Full`, exp is within 2^-27 of the result, which is all
// that a float32 can show, at half the cost.
#pragma once

#include "simd/complex.h"
#include "simd/rough.h"

namespace dimwise::DIMWISE_TARGET {

// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
inline constexpr float kNarrowLn2High = 0x1.62e4p-1f, kNarrowLn2Low = 0x1.7f7d1cp-20f;

// Adding this rounds to an integer, and leaves that integer in the low bits.
inline constexpr double kRounder = 0x1.8p52;

// 2^n for a whole n in [-1022, 1023].
template <class V>
DIMWISE_INLINE V power_of_two(const V& n) {
  return from_bits(to_bits(n + (kRounder + 1023)) << 52);
}

// floor(log2(x)) for a positive, normal x.
template <class V>
DIMWISE_INLINE V exponent_of(const V& x) {
  return from_bits((to_bits(x) >> 52) | to_bits(0x1p52)) - (0x1p52 + 1023);
}

// 2^floor(log2(x)) for a positive, normal x, or 0.
template <class V>
DIMWISE_INLINE V floor_to_power_of_two(const V& x) {
  return from_bits(to_bits(x) & to_bits(kInfinity));
}

// 1 / x for a power of two in [2^-1022, 2^1022].
template <class V>
DIMWISE_INLINE V invert_power_of_two(const V& x) {
  return from_bits(to_bits(V(0x1p1023)) - to_bits(x));
}

// x 2^n for any whole n, when x is near 1.
template <class X, class V>
DIMWISE_INLINE X times_power_of_two(const X& x, const V& n) {
  const V first = clamp(n, V(-1000), V(1000));
  return x * power_of_two(first) * power_of_two(clamp(n - first, V(-1000), V(1000)));
}

// The sum of Series::coefficient(First + i Step) x^i, up to coefficient Last.
template <class Series, int First, int Last, int Step, class V>
DIMWISE_INLINE V horner(const V& x) {
  constexpr double kCoefficient = Series::coefficient(First);
  if constexpr (First + Step > Last) {
    return V(kCoefficient);
  } else {
    return mul_add(horner<Series, First + Step, Last, Step>(x), x, V(kCoefficient));
  }
}

// Even and odd powers go side by side, which halves the wait for the result.
template <class Series, int Degree, class V>
DIMWISE_INLINE V polynomial(const V& x) {
  const V square = x * x;
  return mul_add(horner<Series, 1, Degree, 2>(square), x, horner<Series, 0, Degree, 2>(square));
}

struct ExpSeries {
  static constexpr double coefficient(int i) { return i == 0 ? 1 : coefficient(i - 1) / i; }
};

// Of 2 atanh(t / 2) / t, in powers of t^2.
struct AtanhSeries {
  static constexpr double coefficient(int i) { return 1 / (double(1 << 2 * i) * (2 * i + 1)); }
};

// For x up to 709. Without `Full`, it stops at e^-150: 0 to a float32, and clear of subnormals.
template <bool Full, class V>
DIMWISE_INLINE V exp(const V& x) {
  const V clamped = max(V(Full ? -746 : -150), x);
  const V biased = mul_add(clamped, V(0x1.71547652b82fep0), V(kRounder + 1023));
  const V n = biased - (kRounder + 1023);
  if constexpr (Full) {
    const V r = mul_add(n, V(-kLn2Low), mul_add(n, V(-kLn2High), clamped));
    return times_power_of_two(polynomial<ExpSeries, 13>(r), n);
  } else {
    const V r = mul_add(n, V(-(kLn2High + kLn2Low)), clamped);
    return polynomial<ExpSeries, 7>(r) * from_bits(to_bits(biased) << 52);
  }
}

inline constexpr double kNarrowExpScale = 0x1p64;

// exp(x - lead) kNarrowExpScale on float32 lanes, within 1.5 ulp, for x - lead up to 40. The scale
// keeps results that only a subnormal could show, and it stops at e^-130, which not even one can.
template <class V>
DIMWISE_INLINE V narrow_exp(const V& x, const V& lead) {
  constexpr float kBias = 0x1.8p23f + 127 + 64;
  const V least(-130), gap = max(least, x - lead);
  // What the subtraction lost. Where x is the smaller in size, that is below the last digit of
  // lead.
  const V lost = keep_if(gap > least, (x - gap) - lead);
  const V biased = mul_add(gap, V(0x1.715476p0f), V(kBias)), n = biased - kBias;
  const V r = mul_add(n, V(-kNarrowLn2High), gap) + mul_add(n, V(-kNarrowLn2Low), lost);
  return horner<ExpSeries, 0, 7, 1>(r) * from_bits(to_bits(biased) << 23);
}

// x - lead for a real `lead`, except that equal infinities are no distance apart.
template <class V>
DIMWISE_INLINE V lead_of(const V& x, const Component<V>& lead) {
  if constexpr (is_complex<V>) {
    return {lead_of(x.re, lead), x.im};
  } else {
    return zero_if(x == lead, x - lead);
  }
}

// For a finite x >= 0, or NaN.
template <class V>
DIMWISE_INLINE V log1p(const V& x) {
  // 1 + x = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1. A small x is f itself.
  constexpr double kSqrt2 = 0x1.6a09e667f3bcdp0;
  const V power = floor_to_power_of_two(mul_add(x, V(kSqrt2), V(kSqrt2)));
  const V n = exponent_of(power), unit = invert_power_of_two(power);
  const V f = mul_add(x, unit, unit - 1);
  const V t = f / mul_add(f, V(0.5), V(1));
  return mul_add(n, V(kLn2High + kLn2Low), t * polynomial<AtanhSeries, 10>(t * t));
}

// lead + log1p(x) on float32 lanes, likewise. The octaves join the lead first, so that the error is
// within 1.5 ulp of the larger of 1 and the result even where the two cancel.
template <class V>
DIMWISE_INLINE V narrow_add_log1p(const V& lead, const V& x) {
  constexpr float kSqrt2 = 0x1.6a09e6p0f;
  const auto power = to_bits(mul_add(x, V(kSqrt2), V(kSqrt2))) & to_bits(float(kInfinity));
  const V n = from_bits(power >> 23 | to_bits(0x1p23f)) - (0x1p23f + 127);
  const V unit = from_bits(to_bits(V(0x1p127f)) - power), f = mul_add(x, unit, unit - 1);
  const V t = f / mul_add(f, V(0.5f), V(1));
  return mul_add(n, V(kNarrowLn2High), lead) +
         mul_add(t, horner<AtanhSeries, 0, 4, 1>(t * t), n * kNarrowLn2Low);
}

// exp(x - lead) kNarrowExpScale to 2^-16, which is enough for a 16-bit result.
DIMWISE_INLINE float rough_exp(float x, float lead) {
  return rough_exp2(mul_add(x - lead, 0x1.715476p0f, 64.f));
}

#ifdef DIMWISE_GPU
inline constexpr float kNarrowLn2 = 0x1.62e43p-1f;

// The last two on a GPU's own instructions, within 8 ulp, and for exp what x - lead rounds away.
DIMWISE_INLINE float narrow_exp(float x, float lead) {
  // The bias keeps the octaves few enough in digits to subtract exactly.
  constexpr float kBias = 384;
  const float gap = max(-130.f, x - lead), biased = mul_add(gap, 0x1.715476p0f, kBias);
  const float power = rough_exp2(biased - (kBias - 64));
  return mul_add(power, mul_add(kBias - biased, kNarrowLn2, gap), power);
}

struct Log1pSeries {
  static constexpr double coefficient(int i) { return (i % 2 ? -1. : 1.) / (i + 1); }
};

DIMWISE_INLINE float narrow_add_log1p(float lead, float x) {
  const float near = mul_add(x, horner<Log1pSeries, 0, 9, 1>(x), lead);
  const float far = mul_add(rough_log2(1 + x), kNarrowLn2, lead);
  return x < 0.25f ? near : far;
}
#endif

}  // namespace dimwise::DIMWISE_TARGET
