// Weighted sums of the powers of some values' distances from a pivot. Values go in one at a time,
// and the pivot can be moved without seeing them again.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

template <class V, class Sum, int Order>
struct PivotedSums {
  V pivot;
  Sum sums[Order];  // sums[k] holds power k + 1.

  DIMWISE_INLINE static PivotedSums none() {
    PivotedSums powers;
    powers.pivot = V(0);
    DIMWISE_UNROLL
    for (int k = 0; k < Order; ++k) powers.sums[k] = Sum::of(V(0));
    return powers;
  }
  DIMWISE_INLINE V operator[](int power) const { return sums[power - 1].value(); }

  // `weighted` is the distance times its weight.
  DIMWISE_INLINE void add(V weighted, const V& distance) {
    sums[0].add(weighted);
    DIMWISE_UNROLL
    for (int k = 1; k < Order; ++k) {
      add_product(sums[k], weighted, distance);
      weighted = weighted * distance;
    }
  }
  // `other` must have the same pivot.
  DIMWISE_INLINE void add(const PivotedSums& other) {
    DIMWISE_UNROLL
    for (int k = 0; k < Order; ++k) sums[k].add(other.sums[k]);
  }
  DIMWISE_INLINE void decay_by(const V& factor) {
    DIMWISE_UNROLL
    for (int k = 0; k < Order; ++k) sums[k].scale(factor);
  }

  DIMWISE_INLINE void clear(const MaskOf<V>& where) {
    pivot = zero_if(where, pivot);
    DIMWISE_UNROLL
    for (int k = 0; k < Order; ++k) sums[k].clear(where);
  }

  // Adds h to every distance. With S_k the sum of the k-th powers and S_0 the weight, the binomial
  // theorem gives  S_p' = sum_k C(p, k) S_k h^(p - k),  which is evaluated by Horner's rule. Higher
  // powers go first, since they need the old lower ones.
  DIMWISE_INLINE void shift(const V& weight, const V& h) {
    const V moved = weight * h;
    const auto& s = *this;
    if constexpr (Order >= 4)
      add_product(sums[3], h,
                  mul_add(h, mul_add(h, mul_add(s[1], V(4), moved), s[2] * V(6)), s[3] * V(4)));
    if constexpr (Order >= 3)
      add_product(sums[2], h, mul_add(h, mul_add(s[1], V(3), moved), s[2] * V(3)));
    if constexpr (Order >= 2) add_product(sums[1], h, (s[1] + s[1]) + moved);
    sums[0].add(moved);
  }
  DIMWISE_INLINE void move_to(const V& weight, const V& target) {
    shift(weight, pivot - target);
    pivot = target;
  }
};

}  // namespace dimwise::DIMWISE_TARGET
