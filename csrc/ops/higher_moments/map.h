// The map that turns an element into its gradient for a skewness or a kurtosis. That gradient is a
// cubic in the standardised element, as derivative.cpp shows.
#pragma once

#include "core/map.h"
#include "stats/shape.h"

namespace dimwise::DIMWISE_TARGET {

// Gives c0 + c1 z + c2 z^2 + c3 z^3 with z = (x - centre - residual) * scale. Skipped NaN gives 0.
//
// If `order` is not 0, the last five parameters arrive as the deviation, the statistic's gradient,
// the statistic, the skewness and the count. prepare() then computes the scale and the coefficients
// from them, as cubic_gradient() does.
template <class T>
struct Cubic : MapOf<T, 7> {
  bool skips_nan;
  int order;
  bool bias;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[7]) const {
    if (order == 0) return;
    [[maybe_unused]] auto& [centre, residual, scale, c0, c1, c2, c3] = parameters;
    const V deviation = scale, grad = c0, statistic = c1, skew = c2, count = c3;
    const auto finite_or_zero = [](const V& x) { return keep_if(is_finite(x), x); };
    const V n = max(count, V(double(order)));
    V gain(1), shift(order == 3 ? 0 : 3);
    if (!bias && order == 3) gain = sqrt(n * (n - V(1))) / (n - V(2));
    if (!bias && order == 4) gain = kurtosis_gain(n), shift = gain * (n - V(1)) * V(3) / (n + V(1));

    const auto has_zero_gradient = is_nan(statistic) & is_finite(deviation);
    scale = V(1) / select(has_zero_gradient, V(1), deviation);
    const V slope =
        times_or_zero(zero_if(has_zero_gradient, grad), scale) * (V(double(order)) / count);
    const V leading = slope * gain;
    c3 = order == 4 ? leading : V(0), c2 = order == 3 ? leading : V(0);
    c1 = V(0) - slope * finite_or_zero(statistic + shift);
    c0 = V(0) - (order == 3 ? leading : leading * finite_or_zero(skew));
  }

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[7], const V& x) const {
    const auto& [centre, residual, scale, c0, c1, c2, c3] = parameters;
    const V standardised = ((x - centre) - residual) * scale;
    // A z that is not finite becomes 0, so that c0 decides whether the result is 0 or NaN.
    const V z = keep_if(is_finite(standardised), standardised);
    const V value = mul_add(mul_add(mul_add(c3, z, c2), z, c1), z, c0);
    return skips_nan ? zero_if(is_nan(x), value) : value;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
