// The gradient of a covariance or a correlation: linear in both elements of a pair.
#pragma once

#include "core/map.h"

namespace dimwise::DIMWISE_TARGET {

// For each of the two, (element - centre) / unit * slope; and an offset. A slope of 0 ignores its
// element, whatever that is.
template <class T>
struct TwoSlopes : MapOf<T, 7> {
  template <class V>
  DIMWISE_INLINE void prepare([[maybe_unused]] V (&parameters)[7]) const {
    if constexpr (!is_double_precision<T>) {
      parameters[1] = parameters[2] / parameters[1], parameters[4] = parameters[5] / parameters[4];
    }
  }
  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[7], const V& x, const V& y = V(0)) const {
    return (term<0>(parameters, x) + term<3>(parameters, y)) + parameters[6];
  }

 private:
  template <int First, class V>
  DIMWISE_INLINE static V term(const V (&parameters)[7], const V& x) {
    const V &centre = parameters[First], &unit = parameters[First + 1],
            &slope = parameters[First + 2];
    return zero_if(is_zero(slope),
                   is_double_precision<T> ? (x - centre) / unit * slope : (x - centre) * unit);
  }
};

}  // namespace dimwise::DIMWISE_TARGET
