// Branch-free exp and log1p on float64 and float32 lanes, and the arithmetic on exponents that they
// are built from. The float64 functions are within 2 ulp. exp<false> costs half as much and has a
// relative error of 2^-27, which is enough for a float32 result.
//
// In these names "narrow" means float32, and `lead` is the reference value that a log-sum-exp
// subtracts from its terms to keep their exponentials in range.
#pragma once

#include "simd/complex.h"
#include "simd/rough.h"

namespace dimwise::DIMWISE_TARGET {

// ln 2 as the sum of two parts, for Cody and Waite's argument reduction. The high part has few
// significant bits (32 for float64), so its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
inline constexpr float kNarrowLn2High = 0x1.62e4p-1f, kNarrowLn2Low = 0x1.7f7d1cp-20f;

// Doubles near 1.5 * 2^52 are 1 apart. So adding this constant rounds a number to an integer, and
// leaves that integer in the low bits of the sum.
inline constexpr double kRoundToInteger = 0x1.8p52;

// Returns 2^n for an integer n in [-1022, 1023]. The addition puts the biased exponent n + 1023 in
// the low bits, and the shift moves it into the exponent field.
template <class V>
DIMWISE_INLINE V power_of_two(const V& n) {
  return from_bits(to_bits(n + (kRoundToInteger + 1023)) << 52);
}

// Returns floor(log2(x)) for a positive, normal x. Placing the biased exponent e in the mantissa of
// 2^52 gives the double 2^52 + e, with no conversion from an integer.
template <class V>
DIMWISE_INLINE V exponent_of(const V& x) {
  return from_bits((to_bits(x) >> 52) | to_bits(0x1p52)) - (0x1p52 + 1023);
}

// Returns 2^floor(log2(x)) for a positive, normal x, by clearing the mantissa. Zero gives 0.
template <class V>
DIMWISE_INLINE V floor_to_power_of_two(const V& x) {
  return from_bits(to_bits(x) & to_bits(kInfinity));
}

// Returns 1 / x for x = 2^n with n in [-1022, 1022]. The exponent fields subtract: 2046 - (1023 +
// n) = 1023 - n.
template <class V>
DIMWISE_INLINE V invert_power_of_two(const V& x) {
  return from_bits(to_bits(V(0x1p1023)) - to_bits(x));
}

// Returns x 2^n for any integer n, if x is near 1. The power is applied as two factors that are
// each in range, so the product overflows or underflows only if the result does.
template <class X, class V>
DIMWISE_INLINE X times_power_of_two(const X& x, const V& n) {
  const V first = clamp(n, V(-1000), V(1000));
  return x * power_of_two(first) * power_of_two(clamp(n - first, V(-1000), V(1000)));
}

// Evaluates the sum over i of Series::coefficient(First + i Step) x^i by Horner's rule, up to
// coefficient Last.
template <class Series, int First, int Last, int Step, class V>
DIMWISE_INLINE V horner(const V& x) {
  constexpr double kCoefficient = Series::coefficient(First);
  if constexpr (First + Step > Last) {
    return V(kCoefficient);
  } else {
    return mul_add(horner<Series, First + Step, Last, Step>(x), x, V(kCoefficient));
  }
}

// Evaluates the series as even(x^2) + x odd(x^2). The two Horner chains are independent, which
// halves the latency.
template <class Series, int Degree, class V>
DIMWISE_INLINE V polynomial(const V& x) {
  const V square = x * x;
  return mul_add(horner<Series, 1, Degree, 2>(square), x, horner<Series, 0, Degree, 2>(square));
}

// The Taylor series of exp, with coefficients 1 / i!.
struct ExpSeries {
  static constexpr double coefficient(int i) { return i == 0 ? 1 : coefficient(i - 1) / i; }
};

// The Taylor series of 2 atanh(t / 2) / t, in powers of t^2. Its coefficients follow from atanh(s)
// = s + s^3 / 3 + s^5 / 5 + ... with s = t / 2.
struct AtanhSeries {
  static constexpr double coefficient(int i) { return 1 / (double(1 << 2 * i) * (2 * i + 1)); }
};

// Returns e^x for x up to 709, as 2^n e^r with n = round(x / ln 2) and r = x - n ln 2. Since |r| <=
// ln(2) / 2, the first term that the Taylor polynomial omits is below 2^-57 at degree 13, and below
// 2^-27 at degree 7.
//
// With `Full`, x is clamped at -746, where the result rounds to 0. Without, it is clamped at -150:
// e^-150 is 0 as a float32, but is a normal float64, so 2^n can be built in one step.
template <bool Full, class V>
DIMWISE_INLINE V exp(const V& x) {
  const V clamped = max(V(Full ? -746 : -150), x);
  // The factor is 1 / ln 2. The sum has n + 1023 in its low bits, as in power_of_two().
  const V biased = mul_add(clamped, V(0x1.71547652b82fep0), V(kRoundToInteger + 1023));
  const V n = biased - (kRoundToInteger + 1023);
  if constexpr (Full) {
    const V r = mul_add(n, V(-kLn2Low), mul_add(n, V(-kLn2High), clamped));
    return times_power_of_two(polynomial<ExpSeries, 13>(r), n);
  } else {
    const V r = mul_add(n, V(-(kLn2High + kLn2Low)), clamped);
    return polynomial<ExpSeries, 7>(r) * from_bits(to_bits(biased) << 52);
  }
}

inline constexpr double kExpScaleF32 = 0x1p64;

// Returns exp(x - lead) * kExpScaleF32 on float32 lanes, within 1.5 ulp, for x - lead up to 40.
// The method is that of exp(). The scale keeps full precision in results that would otherwise be
// subnormal. x - lead is clamped at -130, since e^-130 is below the smallest subnormal float32.
template <class V>
DIMWISE_INLINE V scaled_exp_f32(const V& x, const V& lead) {
  // These are float32's counterpart of kRoundToInteger, its exponent's bias, and log2 of the scale.
  constexpr float kBias = 0x1.8p23f + 127 + 64;
  const V least(-130), gap = max(least, x - lead);
  // `lost` is the rounding error of x - lead, which is added back into r. It is exact if |x| >=
  // |lead| (Dekker's fast two-sum). Otherwise the error is below the last digit of `lead`.
  const V lost = keep_if(gap > least, (x - gap) - lead);
  const V biased = mul_add(gap, V(0x1.715476p0f), V(kBias)), n = biased - kBias;
  const V r = mul_add(n, V(-kNarrowLn2High), gap) + mul_add(n, V(-kNarrowLn2Low), lost);
  return horner<ExpSeries, 0, 7, 1>(r) * from_bits(to_bits(biased) << 23);
}

// Returns x - lead for a real `lead`, except that equal infinities give 0 rather than NaN.
template <class V>
DIMWISE_INLINE V gap_to_lead(const V& x, const Component<V>& lead) {
  if constexpr (is_complex<V>) {
    return {gap_to_lead(x.re, lead), x.im};
  } else {
    return zero_if(x == lead, x - lead);
  }
}

// Returns log(1 + x) for a finite x >= 0. NaN gives NaN.
//
// Write 1 + x = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1. Then
//   log(1 + x) = n ln 2 + 2 atanh(t / 2),  where t = f / (1 + f / 2).
// Since |t| < 0.344, the first term that the series omits is below 2^-60 of the sum.
template <class V>
DIMWISE_INLINE V log1p(const V& x) {
  constexpr double kSqrt2 = 0x1.6a09e667f3bcdp0;
  const V power = floor_to_power_of_two(mul_add(x, V(kSqrt2), V(kSqrt2)));
  const V n = exponent_of(power), unit = invert_power_of_two(power);
  // f = x 2^-n + (2^-n - 1) never forms 1 + x, so for a small x, where n = 0, f is exactly x.
  const V f = mul_add(x, unit, unit - 1);
  const V t = f / mul_add(f, V(0.5), V(1));
  return mul_add(n, V(kLn2High + kLn2Low), t * polynomial<AtanhSeries, 10>(t * t));
}

// Returns lead + log1p(x) on float32 lanes, by the method of log1p(). The term n ln 2 is added to
// `lead` first, so that the error is within 1.5 ulp of max(1, |result|) even where `lead` and the
// logarithm cancel.
template <class V>
DIMWISE_INLINE V add_log1p_f32(const V& lead, const V& x) {
  constexpr float kSqrt2 = 0x1.6a09e6p0f;
  const auto power = to_bits(mul_add(x, V(kSqrt2), V(kSqrt2))) & to_bits(float(kInfinity));
  const V n = from_bits(power >> 23 | to_bits(0x1p23f)) - (0x1p23f + 127);
  const V unit = from_bits(to_bits(V(0x1p127f)) - power), f = mul_add(x, unit, unit - 1);
  const V t = f / mul_add(f, V(0.5f), V(1));
  return mul_add(n, V(kNarrowLn2High), lead) +
         mul_add(t, horner<AtanhSeries, 0, 4, 1>(t * t), n * kNarrowLn2Low);
}

// Returns exp(x - lead) * kExpScaleF32 with a relative error of 2^-16, which is enough for a
// 16-bit result. It evaluates 2^((x - lead) / ln 2 + 64).
DIMWISE_INLINE float approx_scaled_exp(float x, float lead) {
  return approx_exp2(mul_add(x - lead, 0x1.715476p0f, 64.f));
}

#ifdef DIMWISE_GPU
inline constexpr float kNarrowLn2 = 0x1.62e43p-1f;

// These overloads of scaled_exp_f32() and add_log1p_f32() use a GPU's ex2 and lg2 instructions, and
// are within 8 ulp. This scaled_exp_f32() does not make up for the rounding of x - lead.
DIMWISE_INLINE float scaled_exp_f32(float x, float lead) {
  // Let y be gap / ln 2, rounded by the addition of kBias to few enough digits that the
  // subtractions below are exact. Then e^gap = 2^y e^d, where d = gap - y ln 2 is so small that e^d
  // = 1 + d.
  constexpr float kBias = 384;
  const float gap = max(-130.f, x - lead), biased = mul_add(gap, 0x1.715476p0f, kBias);
  const float power = approx_exp2(biased - (kBias - 64));
  return mul_add(power, mul_add(kBias - biased, kNarrowLn2, gap), power);
}

// The Taylor series of log1p(x) / x.
struct Log1pSeries {
  static constexpr double coefficient(int i) { return (i % 2 ? -1. : 1.) / (i + 1); }
};

// Near 1, lg2 has a small absolute error but not a small relative one, so a small x uses the
// series.
DIMWISE_INLINE float add_log1p_f32(float lead, float x) {
  const float near = mul_add(x, horner<Log1pSeries, 0, 9, 1>(x), lead);
  const float far = mul_add(approx_log2(1 + x), kNarrowLn2, lead);
  return x < 0.25f ? near : far;
}
#endif

}  // namespace dimwise::DIMWISE_TARGET
