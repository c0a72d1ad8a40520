// The map for the gradient of a covariance or a correlation. It takes both elements of a pair, and
// is linear in each. derivative.cpp has the formulas.
#pragma once

#include "core/map.h"
#include "ops/covariance/call.h"

namespace dimwise::DIMWISE_TARGET {

// Gives (x - centre) / unit * slope + (y - own_centre) / own_unit * own_slope + offset. A term
// whose slope is 0 is 0, whatever its element is.
//
// Unless the coefficients are given, prepare() makes them as CovarianceAdjoint::expand() does. The
// two units then arrive as the deviations, `slope` as the result's gradient, `own_slope` as the
// result, and the last two parameters as the residuals of the two centres.
template <class T>
struct TwoSlopes : MapOf<T, 8> {
  Slopes slopes;
  double divisor;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[8]) const {
    [[maybe_unused]] auto& [centre, unit, slope, own_centre, own_unit, own_slope, offset,
                            own_residual] = parameters;
    if (slopes == Slopes::OfCovariance) slope = times_or_zero(slope, V(1 / divisor));
    if (slopes == Slopes::OfCorrelation) {
      const auto is_constant = is_zero(unit) | is_zero(own_unit);
      const auto has_zero_gradient = is_constant | is_zero(slope);
      const auto safe_unit = [&](const V& x) {
        return select(has_zero_gradient & (is_nan(x - x) | is_zero(x)), V(1), x);
      };
      unit = safe_unit(unit), own_unit = safe_unit(own_unit);
      slope = zero_if(is_constant, slope) / V(divisor) / own_unit;
      own_slope = -times_or_zero(own_slope, slope);
    }
    if (slopes != Slopes::Given)
      offset =
          -times_or_zero(offset / unit, slope) - times_or_zero(own_residual / own_unit, own_slope);
    if constexpr (!is_double_precision<T>) {
      unit = slope / unit, own_unit = own_slope / own_unit;
    }
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[8], const V& x, const V& y = V(0)) const {
    return (term<0>(parameters, x) + term<3>(parameters, y)) + parameters[6];
  }

 private:
  template <int First, class V>
  DIMWISE_INLINE static V term(const V (&parameters)[8], const V& x) {
    const V &centre = parameters[First], &unit = parameters[First + 1],
            &slope = parameters[First + 2];
    return zero_if(is_zero(slope),
                   is_double_precision<T> ? (x - centre) / unit * slope : (x - centre) * unit);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
