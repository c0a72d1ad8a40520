// Running products, carried in float64.
#pragma once

#include "math/complex.h"
#include "math/exp_log.h"

namespace dimwise::DIMWISE_TARGET {

// A number as mantissa 2^exponent. A stretch of a line can multiply out of range though no prefix
// of the line does, and 0 times that infinity would be NaN.
template <class V>
struct Unbounded {
  using Real = Component<V>;
  V mantissa;
  Real exponent;

  // Zero, infinity and NaN stay in the mantissa.
  DIMWISE_INLINE static Unbounded of(const V& x) {
    const Real power =
        floor_to_power_of_two(min(max(magnitude(x), Real(0x1p-1022)), Real(0x1p1022)));
    return {x * invert_power_of_two(power), exponent_of(power)};
  }
  DIMWISE_INLINE Unbounded operator*(const Unbounded& other) const {
    const Unbounded product = of(mantissa * other.mantissa);
    return {product.mantissa, product.exponent + (exponent + other.exponent)};
  }
  DIMWISE_INLINE V value() const { return times_power_of_two(mantissa, exponent); }
};

template <class T>
struct Cumprod {
  using Element = T;
  using Lane = Wide<T>;

  template <class V>
  struct FloatingTotal {
    using Real = Component<V>;
    Unbounded<V> product;
    Real lowest;  // the least exponent of any prefix

    DIMWISE_INLINE static FloatingTotal empty() { return {{constant<V>(1), Real(0)}, Real(0)}; }
    DIMWISE_INLINE void extend(const V& x) {
      // A narrower factor cannot take a mantissa out of range.
      product = product * (is_widest<T> ? Unbounded<V>::of(x) : Unbounded<V>{x, Real(0)});
      lowest = min(product.exponent, lowest);
    }
    DIMWISE_INLINE void merge(const FloatingTotal& later) {
      lowest = min(product.exponent + later.lowest, lowest);
      product = product * later.product;
    }
    // A product that has decayed to 0 stays there, as it does in a line that is not cut up.
    DIMWISE_INLINE V value() const {
      return select(lowest < Real(-1075), product.mantissa * Real(0), product.value());
    }
  };

  template <class V>
  struct IntegerTotal {
    V product;

    DIMWISE_INLINE static IntegerTotal empty() { return {V(1)}; }
    DIMWISE_INLINE void extend(const V& x) { product = product * x; }
    DIMWISE_INLINE void merge(const IntegerTotal& later) { extend(later.product); }
    DIMWISE_INLINE V value() const { return product; }
  };

  template <class V>
  using Total = std::conditional_t<std::is_integral_v<T>, IntegerTotal<V>, FloatingTotal<V>>;

  template <class V>
  struct State {
    V product;

    DIMWISE_INLINE static State after(const Total<V>& before) { return {before.value()}; }
    DIMWISE_INLINE void end_at(const Total<V>& /*through*/) {}
    DIMWISE_INLINE void step(const V& x) { product = product * x; }
    DIMWISE_INLINE V value() const { return product; }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
