// Running products, carried in float64.
#pragma once

#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct Cumprod {
  using Element = T;
  using Lane = ComputeType<T>;
  static constexpr double kIdentity = 1;

  template <class V>
  struct FloatingTotal {
    using Real = Component<V>;
    Unbounded<V> product;
    Real lowest;  // the least exponent of any prefix

    DIMWISE_INLINE static FloatingTotal empty() { return {Unbounded<V>::one(), Real(0)}; }
    DIMWISE_INLINE void extend(const V& x) {
      product = product * Unbounded<V>::template factor<T>(x);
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
