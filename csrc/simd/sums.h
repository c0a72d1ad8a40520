// Running sums with one interface: plain, and compensated for types that have nothing wider.
#pragma once

#include "simd/complex.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
struct PlainSum {
  V high;

  DIMWISE_INLINE static PlainSum of(const V& x) { return {x}; }
  DIMWISE_INLINE V value() const { return high; }
  DIMWISE_INLINE void add(const V& x) { high = add_on_multiplier(high, x); }
  DIMWISE_INLINE void scale_and_add(const V& factor, const V& x) {
    high = mul_add(high, factor, x);
  }
  DIMWISE_INLINE void add(const PlainSum& other) { add(other.high); }
  DIMWISE_INLINE void scale(const Component<V>& factor) { high = high * factor; }
};

// `high` is the sum that a plain loop gets, and `low` what its roundings lost (Knuth's two-sum).
// Adding a non-negative term never lowers value().
template <class V>
struct CompensatedSum {
  V high, low;

  DIMWISE_INLINE static CompensatedSum of(const V& x) { return {x, constant<V>(0)}; }

  // Once `high` is infinite, `low` is NaN and means nothing.
  DIMWISE_INLINE V value() const {
    if constexpr (is_complex<V>) {
      return high + V{is_nan(low.re) ? 0 : low.re, is_nan(low.im) ? 0 : low.im};
    } else {
      return select(is_nan(low), high, high + low);
    }
  }

  DIMWISE_INLINE void add(const V& x) { low = low + add_to_high(x); }
  DIMWISE_INLINE void add(const CompensatedSum& other) {
    low = low + (add_to_high(other.high) + other.low);
  }
  DIMWISE_INLINE void scale(const Component<V>& factor) {
    high = high * factor;
    low = low * factor;
  }
  DIMWISE_INLINE void scale_and_add(const Component<V>& factor, const V& x) {
    scale(factor), add(x);
  }

 private:
  // Returns the rounding error, exactly.
  DIMWISE_INLINE V add_to_high(const V& x) {
    const V before = high;
    high = before + x;
    const V taken = high - before;
    return (before - (high - taken)) + (x - taken);
  }
};

// For Block::for_eights(): two chains in float32, which each flush() adds to a total in float64.
struct NarrowSum {
  // The first addition to a negative zero compiles to no instruction.
  float chains[2] = {-0.f, -0.f};
  double total = -0.;

  DIMWISE_INLINE void flush() {
    total += chains[0] + chains[1];
    chains[0] = chains[1] = -0.f;
  }
};

// The running sum that elements of type T need.
template <class T, class V>
using SumOf = std::conditional_t<is_double_precision<T>, CompensatedSum<V>, PlainSum<V>>;

}  // namespace dimwise::DIMWISE_TARGET
