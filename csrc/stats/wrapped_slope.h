// Slopes of a derivative whose exponents do not fit a float64.
//
// A gradient is a sum of terms  slope (x - centre)^p.  For the kurtosis of values near 1e-90, the
// slope of the cubic term is near 1e360, although the term itself is only 1e90. Slopes travel from
// one pass to the next as float64, so those beyond 2^±500 are wrapped: the exponent is reduced by
// a multiple of 500 until it lies between 500 and 1000 in size, and the three lowest bits hold that
// multiple. This costs such a slope 4 ulp, and leaves every other slope as it is.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

inline constexpr double kWrapPeriod = 500, kLeastPlainSlope = 0x1p-500, kLeastHugeSlope = 0x1p500;
inline constexpr uint64_t kWrapBits = 7;

template <class V>
DIMWISE_INLINE MaskOf<V> is_wrapped(const V& slope) {
  const V size = abs(slope);
  return ((size >= V(kLeastHugeSlope)) & (size < V(kInfinity))) |
         ((size < V(kLeastPlainSlope)) & (size > V(0)));
}

// slope 2^exponent, wrapped if it is out of the plain range and `wraps` is set.
template <class V>
DIMWISE_OUTLINE V scaled_slope(V slope, V exponent, bool wraps) {
  const Unbounded<V> exact = Unbounded<V>::of(slope) * Unbounded<V>{V(1), exponent};
  if (!wraps) return exact.value();
  const MaskOf<V> is_small = exact.exponent < V(0);
  const V depth = select(is_small, V(-1) - exact.exponent, exact.exponent);
  V turns(0);
  for (int turn = 1; turn <= int{kWrapBits}; ++turn)
    turns = turns + keep_if(depth >= V((turn + 1) * kWrapPeriod), V(1));
  const V reduced = times_power_of_two(
      exact.mantissa, exact.exponent + turns * select(is_small, V(kWrapPeriod), V(-kWrapPeriod)));
  const auto low_bits = to_bits(turns + V(kRoundToInteger)) & kWrapBits;
  return select(is_wrapped(reduced), from_bits((to_bits(reduced) & ~kWrapBits) | low_bits),
                reduced);
}

// One term of the derivative of a moment. Its true slope is  slope 2^exponent.
template <class V>
struct PowerSlope : Slope<V> {
  V exponent;
  bool is_constant;  // A term of power 0 is in range whenever the gradient is, so it never wraps.

  template <int K>
  DIMWISE_INLINE V output(const MaskOf<V>& is_defined, const V& grad) const {
    const V plain = Slope<V>::template output<K>(is_defined, grad);
    if (K == 0 && any((exponent != V(0)) | is_wrapped(plain) | is_wrapped(grad))) [[unlikely]] {
      // The product with such a gradient may have left the range, so its exponent is kept apart.
      const auto [mantissa, power] = Unbounded<V>::of(grad);
      return scaled_slope(Slope<V>::template output<0>(is_defined, mantissa), exponent + power,
                          !is_constant);
    }
    return plain;
  }
};

// A slope as  mantissa 2^(4 level).  Distances are then multiplied by 2^level, which keeps every
// product of the mantissa with up to three of them in range. A plain slope has level 0.
template <class V>
struct Unwrapped {
  V mantissa, level;

  DIMWISE_INLINE static Unwrapped of(const V& slope) {
    const V turns =
        from_bits((to_bits(slope) & kWrapBits) | to_bits(kRoundToInteger)) - V(kRoundToInteger);
    const V midpoint = from_bits((to_bits(slope) & ~kWrapBits) | (kWrapBits + 1) / 2);
    const MaskOf<V> wraps = is_wrapped(slope), is_huge = abs(slope) > V(1);
    return {
        select(wraps, midpoint * select(is_huge, V(kLeastPlainSlope), V(kLeastHugeSlope)), slope),
        keep_if(wraps, (turns + V(1)) * select(is_huge, V(kWrapPeriod / 4), V(-kWrapPeriod / 4)))};
  }
};

// The true value of a sum of terms of that power, which was taken at that level.
template <class V>
DIMWISE_OUTLINE V from_level(V sum, V level, int power) {
  return scaled_slope(sum, level * V(4 - power), false);
}

// slope (x - centre)^power, for a slope that may be wrapped.
template <class V>
DIMWISE_OUTLINE V wrapped_term(V slope, V x, V centre, int power) {
  const auto [mantissa, level] = Unwrapped<V>::of(slope);
  const V distance = x * power_of_two(level) - centre * power_of_two(level);
  V term = mantissa;
  for (int k = 0; k < power; ++k) term = term * distance;
  return from_level(zero_if(is_zero(slope), term), level, power);
}

}  // namespace dimwise::DIMWISE_TARGET
