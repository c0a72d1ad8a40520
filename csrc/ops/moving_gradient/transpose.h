// What the results of some steps pass back to the elements before them, for a gradient that needs
// only one way back. cuda/scan/rescan.h scans these states from the end of a line, so merge() takes
// in the steps that come just before those of its state.
#pragma once

#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET {

// A result's slope reaches an earlier element multiplied by the factor of each step in between.
template <class Sum>
struct SlopesPassedBack {
  using Lane = double;

  template <class V>
  struct State {
    Sum slopes;
    V kept;  // the product of the steps' factors
  };

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {Sum::of(0), 1};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& earlier) const {
    state.slopes.scale(earlier.kept);
    if (is_zero(earlier.kept)) state.slopes = Sum::of(0);  // This stops an infinity or a NaN too.
    state.slopes.add(earlier.slopes);
    state.kept *= earlier.kept;
  }
};

// The same for a variance, whose gradient is the sum of  slope (x - mean)  over the results.
struct TermsPassedBack {
  using Lane = double;

  // The pivot of some steps is the last value before them.
  template <class V>
  struct State {
    LeanSum<V> slopes;
    V kept;
    V terms;  // that sum, for an x equal to the pivot
    V drift;  // the pivot, less that of the steps that follow
  };

  template <class V>
  DIMWISE_INLINE State<V> empty() const {
    return {{0}, 1, 0, 0};
  }
  template <class V>
  DIMWISE_INLINE void merge(State<V>& state, const State<V>& earlier) const {
    const V slopes = zero_if(is_zero(earlier.kept), state.slopes.value() * earlier.kept);
    const V terms = zero_if(is_zero(earlier.kept), state.terms * earlier.kept);
    state = {{slopes + earlier.slopes.value()},
             state.kept * earlier.kept,
             mul_add(earlier.drift, slopes, terms) + earlier.terms,
             state.drift + earlier.drift};
  }
};

}  // namespace dimwise::DIMWISE_TARGET
