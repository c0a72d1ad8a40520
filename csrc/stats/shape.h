// Computes skewness and excess kurtosis from a count n and the sums S_k of (x - mean)^k. The sums
// of constant data are exactly 0, so both statistics are then 0 / 0, which is NaN.
//
//   biased     g1 = sqrt(n) S_3 / S_2^(3/2)        g2 = n S_4 / S_2^2 - 3
//   corrected  G1 = g1 sqrt(n (n - 1)) / (n - 2)   G2 = ((n + 1) g2 + 6) (n - 1) / ((n-2) (n-3))
//
// See Joanes and Gill, "Comparing measures of sample skewness and kurtosis", 1998.
#pragma once

#include "simd/lanes.h"

namespace dimwise::DIMWISE_TARGET {

template <class V>
DIMWISE_INLINE V skewness(const V& n, const V& squares, const V& cubes, bool is_biased) {
  if (is_biased) return cubes * n / (squares * sqrt(squares * n));
  const V freedom = n - V(1);
  return select(n < V(3), V(kNan),
                cubes * (n * freedom) / (squares * (n - V(2)) * sqrt(squares * freedom)));
}

// The factor of g2 in G2. It needs n >= 4.
template <class V>
DIMWISE_INLINE V kurtosis_gain(const V& n) {
  return (n + V(1)) * (n - V(1)) / ((n - V(2)) * (n - V(3)));
}

template <class V>
DIMWISE_INLINE V kurtosis(const V& n, const V& squares, const V& fourths, bool is_biased) {
  const V excess = n * fourths / (squares * squares) - V(3);
  if (is_biased) return excess;
  return select(n < V(4), V(kNan), (excess + V(6) / (n + V(1))) * kurtosis_gain(n));
}

}  // namespace dimwise::DIMWISE_TARGET
