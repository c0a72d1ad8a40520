// Branch-free exp and log1p on float64 lanes, and the exponent arithmetic beneath them.
// With `Full` they are within 2 ulp of float64. Without, they are within 2^-27 of the result, which
// is all that a float32 can show, at half the cost.
#pragma once

#include "math/lanes.h"

namespace dimwise::DIMWISE_TARGET {

// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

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

// x 2^n for any whole n, when x is near 1.
template <class X, class V>
DIMWISE_INLINE X times_power_of_two(const X& x, const V& n) {
  const V first = clamp(n, V(-1000), V(1000));
  return x * power_of_two(first) * power_of_two(clamp(n - first, V(-1000), V(1000)));
}

// The sum of Series::coefficient(i) x^(i - First) for i from First to Last.
template <class Series, int First, int Last, class V>
DIMWISE_INLINE V horner(const V& x) {
  constexpr double kCoefficient = Series::coefficient(First);
  if constexpr (First == Last) {
    return V(kCoefficient);
  } else {
    return mul_add(horner<Series, First + 1, Last>(x), x, V(kCoefficient));
  }
}

struct ExpSeries {
  static constexpr double coefficient(int i) { return i == 0 ? 1 : coefficient(i - 1) / i; }
};

// Of 2 atanh(t / 2) / t, in powers of t^2.
struct AtanhSeries {
  static constexpr double coefficient(int i) { return 1 / (double(1 << 2 * i) * (2 * i + 1)); }
};

// For x up to 709. Without `Full`, results under e^-150 are 0, which keeps clear of subnormals.
template <bool Full, class V>
DIMWISE_INLINE V exp(const V& x) {
  const V floor(Full ? -746 : -150);
  const V clamped = max(floor, x);
  const V n = mul_add(clamped, V(0x1.71547652b82fep0), V(kRounder)) - kRounder;
  if constexpr (Full) {
    const V r = mul_add(n, V(-kLn2Low), mul_add(n, V(-kLn2High), clamped));
    return times_power_of_two(horner<ExpSeries, 0, 13>(r), n);
  } else {
    const V r = mul_add(n, V(-(kLn2High + kLn2Low)), clamped);
    return horner<ExpSeries, 0, 7>(r) * select(x < floor, V(0), power_of_two(n));
  }
}

// For a finite x >= 0, or NaN.
template <bool Full, class V>
DIMWISE_INLINE V log1p(const V& x) {
  // 1 + x = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1. A small x is f itself.
  constexpr double kSqrt2 = 0x1.6a09e667f3bcdp0;
  const V n = exponent_of(mul_add(x, V(kSqrt2), V(kSqrt2)));
  const V unit = power_of_two(-n);
  const V f = mul_add(x, unit, unit - 1);
  const V t = f / mul_add(f, V(0.5), V(1));
  return mul_add(n, V(kLn2High + kLn2Low), t * horner<AtanhSeries, 0, Full ? 10 : 4>(t * t));
}

}  // namespace dimwise::DIMWISE_TARGET
