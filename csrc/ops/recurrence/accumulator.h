// First-order linear recurrences, h = a h + b, carried in float64. 0 times anything is 0 here, so a
// zero factor starts afresh even after a NaN or an infinity.
#pragma once

#include "simd/unbounded.h"

namespace dimwise::DIMWISE_TARGET {

// What a stretch does to the h that enters it, with factors of type A.
template <class A, class V>
struct AffineMap {
  Unbounded<V> factor;
  V offset;

  DIMWISE_INLINE static AffineMap empty() { return {Unbounded<V>::one(), constant<V>(0)}; }
  // The total before a line that starts from h.
  DIMWISE_INLINE static AffineMap starting_at(const V& h) { return {Unbounded<V>::one(), h}; }

  DIMWISE_INLINE static V advance(const V& h, const V& a, const V& b) {
    return select(is_zero(a) | is_zero(h), b, mul_add(a, h, b));
  }

  DIMWISE_INLINE void extend(const V& b, const V& a) {
    factor = times(factor, Unbounded<V>::template factor<A>(a));
    offset = advance(offset, a, b);
  }
  DIMWISE_INLINE void merge(const AffineMap& later) {
    offset = times(Unbounded<V>::of(offset), later.factor).value() + later.offset;
    factor = times(factor, later.factor);
  }

 private:
  DIMWISE_INLINE static Unbounded<V> times(const Unbounded<V>& a, const Unbounded<V>& b) {
    const Unbounded<V> product = a * b;
    return {zero_if(is_zero(a.mantissa) | is_zero(b.mantissa), product.mantissa), product.exponent};
  }
};

template <class T, class A>
struct Recurrence {
  using Element = T;
  using Lane = ComputeType<T>;
  using Factor = A;
  using Initial = Lane;

  template <class V>
  using Total = AffineMap<A, V>;

  template <class V>
  struct State {
    V h;

    DIMWISE_INLINE static State after(const Total<V>& before) { return {before.offset}; }
    DIMWISE_INLINE void end_at(const Total<V>& /*through*/) {}
    DIMWISE_INLINE void step(const V& b, const V& a) { h = Total<V>::advance(h, a, b); }
    DIMWISE_INLINE V value() const { return h; }
  };
};

// The transpose of h = a h + scale b, to be block the other way: each factor comes after its term,
// and the scale last. Nothing is rounded in between, so a huge sum can meet a tiny scale.
template <class T, class A>
struct RecurrenceAdjoint {
  using Element = T;
  using Lane = ComputeType<T>;
  using Factor = A;
  using Scale = Lane;

  template <class V>
  struct Total {
    AffineMap<A, V> map;

    DIMWISE_INLINE static Total empty() { return {AffineMap<A, V>::empty()}; }
    DIMWISE_INLINE void extend(const V& b, const V& a) {
      map.offset = map.offset + b;
      map.extend(constant<V>(0), a);
    }
    DIMWISE_INLINE void merge(const Total& later) { map.merge(later.map); }
  };

  template <class V>
  struct State {
    V carry, result;

    DIMWISE_INLINE static State after(const Total<V>& before) {
      return {before.map.offset, constant<V>(0)};
    }
    DIMWISE_INLINE void end_at(const Total<V>& /*through*/) {}
    DIMWISE_INLINE void step(const V& b, const V& a, const V& scale) {
      const V sum = carry + b;
      result = times_or_zero(sum, scale);
      carry = times_or_zero(sum, a);
    }
    DIMWISE_INLINE V value() const { return result; }
  };
};

}  // namespace dimwise::DIMWISE_TARGET
