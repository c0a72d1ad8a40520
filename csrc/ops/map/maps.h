// The maps that several families' derivatives share. Each takes an element and its slice's
// parameters, and gives one term of a gradient.
//
// For types below float64 they divide once for each slice, in prepare(), and multiply each element
// by the quotient. For float64 such a quotient could leave the range, so they divide each element.
#pragma once

#include "core/map.h"
#include "ops/map/call.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Identity : MapOf<T, 1> {
  template <class V>
  DIMWISE_INLINE V apply(const V (& /*parameters*/)[1], const V& x) const {
    return x;
  }
};

template <class T>
struct Quotient : MapOf<T, 1> {
  bool keeps_zero;  // An element of 0 gives 0, whatever the divisor is.
  double least_divisor;

  template <class V>
  DIMWISE_INLINE void prepare(V (&divisor)[1]) const {
    if (const V least = constant<V>(least_divisor); least_divisor > 0)
      divisor[0] = select(real(divisor[0]) < real(least), least, divisor[0]);
    if constexpr (!is_double_precision<T>) divisor[0] = V(1) / divisor[0];
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&prepared)[1], const V& x) const {
    const V quotient = is_double_precision<T> ? x / prepared[0] : x * prepared[0];
    return keeps_zero ? select(is_zero(x), x, quotient) : quotient;
  }
};

template <class T>
struct Multiple : MapOf<T, 1> {
  template <class V>
  DIMWISE_INLINE V apply(const V (&slope)[1], const V& x) const {
    return times_or_zero(x, slope[0]);
  }
};

// float32 lanes are enough for a mask, whose multiple is the slope or 0, and for a slope that they
// hold. Either way there is one rounding.
template <class T>
struct NarrowMultiple : Multiple<T> {
  using Lane = float;
};

// The members of MapCall that the maps below read.
struct MapSettings {
  bool skips_nan, is_degenerate;
  SpreadOptions spread;

  // Does what Coefficients in variance/coefficients.h does. `unit` is given as the deviation, or as
  // 1 for a variance, `slope` as the spread's gradient and `offset` as the mean's.
  template <class V>
  DIMWISE_INLINE void divide_by_counts(V& unit, V& slope, V& offset, const Component<V>& count,
                                       const Component<V>& freedom) const {
    using Real = Component<V>;
    slope = from_real<V>(times_or_zero(real(slope), Real(spread.takes_root ? 1 : 2) / freedom));
    offset = zero_if(is_zero(offset), offset / count);
    zero_slope_if_constant(unit, slope);
  }
  // The deviation of a constant slice has no derivative, so its gradient is 0, as in torch.
  template <class V>
  DIMWISE_INLINE static void zero_slope_if_constant(V& unit, V& slope) {
    slope = zero_if(is_zero(unit), slope);
    unit = select(is_zero(unit), constant<V>(1), unit);
  }
};

// Gives (x - centre - residual) / unit * slope + offset, with the parameters in that order. If the
// slope is 0 the result is the offset, whatever x is.
template <class T, int Count = 5>
struct Affine : MapOf<T, Count> {
  MapSettings settings;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[Count]) const {
    using Real = Component<V>;
    V &unit = parameters[2], &slope = parameters[3], &offset = parameters[4];
    const SpreadOptions& spread = settings.spread;
    if constexpr (Count > 5) {
      settings.divide_by_counts(unit, slope, offset, real(parameters[5]), real(parameters[6]));
    } else if (spread.is_spread) {
      slope = from_real<V>(real(slope) * Real((spread.takes_root ? 1 : 2) / spread.freedom));
      if (!all(is_zero(offset))) offset = offset / Real(spread.count);
      settings.zero_slope_if_constant(unit, slope);
    }
    if constexpr (!is_double_precision<T>) unit = slope / unit;
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[Count], const V& x) const {
    const V &centre = parameters[0], &residual = parameters[1], &unit = parameters[2],
            &slope = parameters[3], &offset = parameters[4];
    V value = offset;
    if (!is_double_precision<T> || !settings.is_degenerate) {
      const V distance = (x - centre) - residual;
      const V term = is_double_precision<T> ? distance / unit * slope : distance * unit;
      value = zero_if(is_zero(slope), term) + offset;
    }
    return settings.skips_nan ? zero_if(is_nan(x), value) : value;
  }
};

// Gives the gradient of the elements of a variance or a mean whose slices differ in their count. It
// has three more parameters than Affine: the count, the freedom (the variance's divisor), and the
// scale by which the weights in those two were multiplied. The second operand is an element's
// weight. With both kinds of weights, the second is its aweight and the third its count.
template <class T>
struct CountedAffine : Affine<T, 8> {
  using Affine<T, 8>::apply;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[8], const V& x, const V& weight) const {
    return times_or_zero(apply(parameters, x), scaled(parameters, weight));
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[8], const V& x, const V& weight,
                         const V& count) const {
    return times_or_zero(apply(parameters, x), times_or_zero(scaled(parameters, weight), count));
  }

 private:
  template <class V>
  DIMWISE_INLINE static V scaled(const V (&parameters)[8], const V& weight) {
    return is_double_precision<T> ? weight * real(parameters[7]) : weight;
  }
};

// The derivative of a mean or a variance by a weight, where d is x - centre - residual:
//
//   (c0 + c1 conj(d) + c2 |d / unit|^2 + by_weight weight scale) scale
//
// The result is not rounded, since a weight that is broadcast gets a sum of them. With `is_spread`
// the parameters come as those of CountedAffine, but with the spread itself as the unit.
// WeightsAdjoint in variance/adjoint.cpp derives the coefficients.
template <class T>
struct Quadratic : MapOf<T, 8> {
  using Result = ComputeType<T>;

  MapSettings settings;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[8]) const {
    using Real = Component<V>;
    [[maybe_unused]] auto& [centre, residual, unit, c0, c1, c2, by_weight, scale] = parameters;
    if (const SpreadOptions& options = settings.spread; options.is_spread) {
      const Real spread = real(unit), count = real(c2), freedom = real(by_weight);
      if (!options.takes_root) unit = constant<V>(1);
      V slope = c0;
      settings.divide_by_counts(unit, slope, c1, count, freedom);
      const Real half = real(slope) * Real(0.5);
      Real fixed = -times_or_zero(options.takes_root ? real(unit) : spread, half);
      c2 = from_real<V>(options.takes_root ? -fixed : half);
      by_weight = constant<V>(0);
      if (options.is_analytic) {
        by_weight = from_real<V>(times_or_zero(fixed, Real(-2 * options.correction) / count));
        fixed = times_or_zero(fixed, Real(2) - freedom / count);
      }
      c0 = from_real<V>(fixed);
    }
    if constexpr (!is_double_precision<T>) unit = V(1) / unit;
  }

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[8], const V& x,
                         const V& weight = constant<V>(1)) const {
    if constexpr (is_double_precision<T>) {
      const Component<V> scale = real(parameters[7]);
      return polynomial(parameters, x, weight * scale, is_zero(weight)) * scale;
    } else {
      return polynomial(parameters, x, weight, is_zero(weight));
    }
  }

  // This form is for both kinds of weights. An element's weight is its aweight times its count, so
  // the derivative with respect to either has the other as a factor. The divisor's sum of count *
  // aweight^2 is quadratic in the aweight but linear in the count, so `by_weight` is halved for a
  // count.
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[8], const V& x, const V& aweight,
                         const V& count) const {
    const auto is_weightless = is_zero(aweight) | is_zero(count);
    const Component<V> scale = real(parameters[7]);
    const V each = zero_if(is_zero(count) & is_nan(aweight - aweight), aweight * scale);
    if (settings.spread.of_counts)
      return times_or_zero(polynomial(parameters, x, each * 0.5, is_weightless), each);
    return times_or_zero(polynomial(parameters, x, each, is_weightless), count) * scale;
  }

 private:
  template <class V, class Mask>
  DIMWISE_INLINE V polynomial(const V (&parameters)[8], const V& x, const V& weight,
                              const Mask& is_weightless) const {
    [[maybe_unused]] const auto& [centre, residual, unit, c0, c1, c2, by_weight, scale] =
        parameters;
    const V distance = (x - centre) - residual;
    V value = times_or_zero(conjugate(distance), c1);
    if (!settings.is_degenerate) {
      const V z = is_double_precision<T> ? distance / unit : distance * unit;
      value = value + c0 + times_or_zero(from_real<V>(real(z * conjugate(z))), c2) +
              times_or_zero(weight, by_weight);
    }
    // If a weight of 0 hides an element that is not finite, any change of that weight would make
    // the result not finite. There is no derivative, so the gradient is 0.
    const V shown = zero_if(is_weightless & is_nan(x - x), value);
    return settings.skips_nan ? zero_if(is_nan(x), shown) : shown;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
