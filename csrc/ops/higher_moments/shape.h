// Skewness and kurtosis of n values, from the sums of the powers of their deviations. Those of a
// constant are exactly 0, so both give NaN for one.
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

// What a unit of the biased kurtosis is worth in the unbiased one. It needs four values.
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
