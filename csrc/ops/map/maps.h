// The maps that several families' derivatives share. For narrow types, whose quotients stay in the
// range of float64, they divide once for a slice.
#pragma once

#include "core/map.h"
#include "ops/map/call.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Quotient : MapOf<T, 1> {
  bool keeps_zero;  // so that 0 gives 0, whatever the divisor is

  template <class V>
  DIMWISE_INLINE void prepare([[maybe_unused]] V (&divisor)[1]) const {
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

// The same for a mask, where rounding the slope is all the arithmetic that there is.
template <class T>
struct MultipleOfMask : Multiple<T> {
  using Lane = float;
};

// (x - centre - residual) / unit * slope + offset. A slope of 0 ignores x, whatever it is.
//
// For the gradient of a spread, `unit` is given as that spread, `slope` as its gradient and
// `offset` as the mean's. prepare() then does what Coefficients in variance/coefficients.h does.
// Where slices differ in their count and their freedom, those are two more parameters.
template <class T, int Count = 5>
struct Affine : MapOf<T, Count> {
  bool skips_nan;
  SpreadOptions spread;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[Count]) const {
    V &unit = parameters[2], &slope = parameters[3], &offset = parameters[4];
    if (spread.is_spread) {
      using Real = Component<V>;
      const double gain = spread.takes_root ? 1 : 2;
      if constexpr (Count == 7) {
        slope = times_or_zero(slope, from_real<V>(Real(gain) / real(parameters[6])));
        offset = zero_if(is_zero(offset), offset / real(parameters[5]));
      } else {
        slope = slope * Real(gain / spread.freedom);
        if (!all(is_zero(offset))) offset = offset / Real(spread.count);
      }
      slope = zero_if(is_zero(unit), slope);
      unit = select(is_zero(unit), constant<V>(1), unit);
    }
    if constexpr (!is_double_precision<T>) unit = slope / unit;
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[Count], const V& x) const {
    const V &centre = parameters[0], &residual = parameters[1], &unit = parameters[2],
            &slope = parameters[3], &offset = parameters[4];
    const V distance = (x - centre) - residual;
    const V term = is_double_precision<T> ? distance / unit * slope : distance * unit;
    const V value = zero_if(is_zero(slope), term) + offset;
    return skips_nan ? zero_if(is_nan(x), value) : value;
  }
};

// What a weight does to a mean or a variance: c0 + c1 conj(d) + c2 |d / unit|^2 + by_weight weight,
// where d is x - centre - residual. It is unrounded, since weights that are broadcast get a sum of
// these.
template <class T>
struct Quadratic : MapOf<T, 7> {
  using Result = ComputeType<T>;

  bool skips_nan;
  bool is_linear;  // all but c1 are 0

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[7]) const {
    [[maybe_unused]] auto& [centre, residual, unit, c0, c1, c2, by_weight] = parameters;
    if constexpr (!is_double_precision<T>) unit = V(1) / unit;
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[7], const V& x,
                         const V& weight = constant<V>(1)) const {
    const auto& [centre, residual, unit, c0, c1, c2, by_weight] = parameters;
    const V distance = (x - centre) - residual;
    V value = times_or_zero(conjugate(distance), c1);
    if (!is_linear) {
      const V z = is_double_precision<T> ? distance / unit : distance * unit;
      value = value + c0 + times_or_zero(from_real<V>(real(z * conjugate(z))), c2) +
              times_or_zero(weight, by_weight);
    }
    // A weight of 0 is what hides an element that is not finite, so it cannot move.
    const V shown = zero_if(is_zero(weight) & is_nan(x - x), value);
    return skips_nan ? zero_if(is_nan(x), shown) : shown;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
