// The gradient of a skewness or a kurtosis: a cubic in the standardised value.
#pragma once

#include "core/map.h"

namespace dimwise::DIMWISE_TARGET {

// c0 + c1 z + c2 z^2 + c3 z^3, where z = (x - centre - residual) * scale. A skipped NaN gives 0.
template <class T>
struct Cubic : MapOf<T, 7> {
  bool skips_nan;

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[7], const V& x) const {
    const auto& [centre, residual, scale, c0, c1, c2, c3] = parameters;
    const V standardised = ((x - centre) - residual) * scale;
    // Where that is not finite, the coefficients say whether the result is 0 or NaN.
    const V z = keep_if(is_finite(standardised), standardised);
    const V value = mul_add(mul_add(mul_add(c3, z, c2), z, c1), z, c0);
    return skips_nan ? zero_if(is_nan(x), value) : value;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
