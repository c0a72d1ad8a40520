// Running sums that take terms one at a time and give their total. PlainSum and CompensatedSum have
// one interface: the first serves elements narrower than float64, and the second serves float64,
// for which there is no wider type to sum in.
#pragma once

#include "simd/complex.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
struct PlainSum {
  V high;

  DIMWISE_INLINE static PlainSum of(const V& x) { return {x}; }
  DIMWISE_INLINE V value() const { return high; }
  DIMWISE_INLINE void add(const V& x) { high = add_by_fma(high, x); }
  DIMWISE_INLINE void scale_and_add(const V& factor, const V& x) {
    high = mul_add(high, factor, x);
  }
  DIMWISE_INLINE void add(const PlainSum& other) { add(other.high); }
  DIMWISE_INLINE void scale(const Component<V>& factor) { high = high * factor; }
};

// `high` is the sum that a plain loop would get, and `low` is the sum of that loop's rounding
// errors. This is Sum2 of Ogita, Rump and Oishi ("Accurate sum and dot product", 2005), which is
// about as accurate as summing in twice the precision. Adding a non-negative term never lowers
// value().
template <class V>
struct CompensatedSum {
  V high, low;

  DIMWISE_INLINE static CompensatedSum of(const V& x) { return {x, constant<V>(0)}; }

  // Once `high` is infinite, `low` is NaN and has to be ignored.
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
  // Adds x to `high` and returns the exact rounding error, by Knuth's two-sum (The Art of Computer
  // Programming, volume 2, section 4.2.2). `taken` is the part of x that reached the sum, and `high
  // - taken` is the part of `before` that did. The error is what remains of the two.
  DIMWISE_INLINE V add_to_high(const V& x) {
    const V before = high;
    high = before + x;
    const V taken = high - before;
    return (before - (high - taken)) + (x - taken);
  }
};

// A sum for use with Block::for_eights(). A few terms at a time are added in two independent
// float32 chains, and flush() moves those into a float64 total before their errors can grow.
struct NarrowSum {
  // The sums start at -0 because -0 + x is x for every x, so the compiler drops the first addition.
  float chains[2] = {-0.f, -0.f};
  double total = -0.;

  DIMWISE_INLINE void flush() {
    total += chains[0] + chains[1];
    chains[0] = chains[1] = -0.f;
  }
};

// The kind of running sum that keeps elements of type T accurate.
template <class T, class V>
using SumOf = std::conditional_t<is_double_precision<T>, CompensatedSum<V>, PlainSum<V>>;

}  // namespace dimwise::DIMWISE_TARGET
