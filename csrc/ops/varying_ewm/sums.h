// What a varying ewm keeps of a line's values: a sum or mean, an extreme, or the central sums of
// one or two series. This file has what those share. Each has
//
//   kInputs, kSums                the series that it reads, and the sums that may be compensated
//   kIsCentral, kRounds           whether it holds central sums, and whether its additions round
//   empty()                       the sums of no values
//   is_ordinary()                 false while they hold an infinity, a NaN or a term near overflow
//   add(options, step, x, lost)   decays the weights, and takes in a value
//   append(...)                   the same for all the values of a later stretch
//   Run                           has an add() with no masks. See Loops::advance()
//   value(options, weights)       the statistic
//   Influence                     its gradient
//
// An Influence says how the results from some step on would change, if a little weight were added
// there to a value x. That is a polynomial in the distance of x from the mean at that step. Its
// slope at a step's own value, times that value's weight, is the value's gradient. The decay
// changes only weights, so the polynomial itself gives the gradient of the decay. An Influence has
//
//   add_result(...)               takes in the result of its own step
//   gradient(k, after, before)    the slope by series k
//   at(sums, x, earlier)          the polynomial at the step's own value
//   move_back(after, before)      restates it about the mean of an earlier step
//   on(sums, weight)              its weighted total over the values that the sums cover
//   decay(factor, own), add(other)
#pragma once

#include "ops/varying_ewm/call.h"
#include "stats/summary.h"

namespace dimwise::DIMWISE_TARGET::varying {

// A number, and its derivative by the line's rate.
template <class V>
struct Sloped {
  V value, slope;

  DIMWISE_INLINE Sloped operator*(const Sloped& other) const {
    return {value * other.value, mul_add(slope, other.value, value * other.slope)};
  }
};

// How one step, or a stretch of them, changes the weights.
template <class V>
struct Reweighing {
  V factor;                   // what the earlier weights are multiplied by
  V earlier, own;             // their total after that, and the weight that is added
  V share;                    // 1 / (earlier + own)
  MaskOf<V> takes, is_first;  // whether `own` is above 0, and whether no weight came before it
};

// A line's total weight, and its decay since the last value.
template <class V>
struct Weights {
  V total;
  Sloped<V> fading;
};

template <class V>
DIMWISE_INLINE V finite_or_zero(const V& x) {
  return keep_if(is_finite(x), x);
}

// Adds a term to a compensated sum, and leaves the best float64 for that sum in `sum`.
template <class V>
DIMWISE_INLINE void add_exactly(V& sum, V& lost, const V& term) {
  CompensatedSum<V> both{sum, lost};
  both.add(term);
  both.low = finite_or_zero(both.low);
  sum = both.high + both.low, lost = finite_or_zero(both.low - (sum - both.high));
}

}  // namespace dimwise::DIMWISE_TARGET::varying
