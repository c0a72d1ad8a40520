// The map for the gradient of a norm. It takes an element, its slice's norm and that norm's
// gradient, and gives the element's gradient.
#pragma once

#include "core/map.h"
#include "ops/norm/accumulator.h"
#include "ops/norm/call.h"

namespace dimwise::DIMWISE_TARGET {

// Gives sgn(x) (|x| / norm)^(order - 1) * slope, which follows from differentiating
// norm^order = sum |x|^order. A second operand is divided by `divisor` and added. For an infinite
// order, the elements whose magnitude equals the norm share the slope equally, and `ties` counts
// them.
template <class T>
struct NormGradient : MapOf<T, 4> {
  NormGradientCall call;
  double order = call.order == 0 ? 1 : call.order;
  int whole_order = is_small_and_whole(order) ? int(order) : 0;

  template <class V>
  DIMWISE_INLINE void prepare(V (&parameters)[4]) const {
    auto& [norm, slope, ties, divisor] = parameters;
    if (call.normalizes) {  // See NormAdjoint::expand().
      const auto is_clamped = real(divisor) < Component<V>(call.eps);
      divisor = select(is_clamped, constant<V>(call.eps), divisor);
      divisor = select(is_zero(slope) & is_nan(divisor), constant<V>(1), divisor);
      slope = zero_if(is_clamped, slope * Component<V>(-1) / divisor / divisor);
    }
    slope = call.order == 0 ? constant<V>(0) : slope / ties;
    if (order != 1) slope = zero_if(is_zero(norm), slope);
    if constexpr (!is_double_precision<T>) {
      divisor = V(1) / divisor;
      ties = V(1) / norm;  // `ties` is no longer needed, so its slot holds the inverse of the norm.
    }
  }

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[4], const V& x) const {
    using Real = Component<V>;
    const auto& [norm, slope, inverse, divisor] = parameters;
    const V ratio = is_double_precision<T> ? x / norm : x * inverse;
    if (order == 2) return zero_if(is_zero(slope), ratio * slope);
    if (whole_order > 0)
      return times_or_zero(ratio * small_power(abs(ratio), whole_order - 2), slope);
    const Real size = abs(x);
    if (order == 1) return times_or_zero(sign(x, size), slope);
    if (abs(order) == kInfinity)
      return keep_if(size == real(norm), times_or_zero(sign(x, size), slope));
    const Real power = exp<true>(min(Real(710), Powers{order - 1}.gap(size, real(norm))));
    return zero_if(is_zero(x), times_or_zero(sign(x, size) * power, slope));
  }

  template <class V>
  DIMWISE_INLINE V apply(const V (&parameters)[4], const V& x, const V& direct) const {
    const V& divisor = parameters[3];
    return apply(parameters, x) + (is_double_precision<T> ? direct / divisor : direct * divisor);
  }

 private:
  template <class V>
  DIMWISE_INLINE static V sign(const V& x, [[maybe_unused]] const Component<V>& size) {
    if constexpr (is_complex<V>) {
      return zero_if(is_zero(x), x / size);
    } else {
      return keep_if(x > V(0), V(1)) - keep_if(x < V(0), V(1));
    }
  }
};

}  // namespace dimwise::DIMWISE_TARGET
