// The product as a scan, carried in float64. One that has decayed to 0 stays there, as it does in
// a plain loop, however the line is cut up.
#pragma once

#include "ops/product/accumulator.h"

namespace dimwise::DIMWISE_TARGET {

template <class T>
struct RunningProduct {
  using Inputs = Types<T>;
  using Outputs = Types<T>;
  using Lane = ComputeType<T>;
  static constexpr bool kOrdered = true;
  static constexpr double kIdentity = 1;

  template <class V>
  struct State {
    StateOf<Product<T>, V> product;
    Component<V> lowest;  // the least exponent of any prefix; not kept for integers
  };
  template <class V>
  using Cursor = V;

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Product<T>{}.template empty<V>(), Component<V>(0)};
  }
  template <class V>
  DIMWISE_INLINE void add(State<V>& state, const V& x) const {
    Product<T>{}.add(state.product, x);
    if constexpr (kDecays) state.lowest = min(state.product.exponent, state.lowest);
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& later) const {
    if constexpr (kDecays) state.lowest = min(state.product.exponent + later.lowest, state.lowest);
    Product<T>{}.merge(state.product, later.product);
  }

  template <class V>
  DIMWISE_INLINE Cursor<V> resume(const State<V>& before) const {
    if constexpr (kDecays) {
      using Real = Component<V>;
      return select(before.lowest < Real(kLeastExponent), before.product.mantissa * Real(0),
                    before.product.value());
    } else {
      return before.product;
    }
  }
  template <class V>
  DIMWISE_INLINE void step(Cursor<V>& cursor, const V& x) const {
    cursor = cursor * x;
  }
  template <int, class V>
  DIMWISE_INLINE V read(const Cursor<V>& cursor) const {
    return cursor;
  }

 private:
  static constexpr bool kDecays = !std::is_integral_v<T>;
  static constexpr double kLeastExponent = -1075;  // anything smaller rounds to 0
};

}  // namespace dimwise::DIMWISE_TARGET
